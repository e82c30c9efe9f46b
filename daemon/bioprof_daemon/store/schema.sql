-- Format 1. Times are Unix seconds. A change here needs a new version and a migration in database.py.

CREATE TABLE recordings (
    id INTEGER PRIMARY KEY,
    key TEXT NOT NULL UNIQUE,
    source TEXT NOT NULL,
    recorder TEXT NOT NULL,
    start REAL NOT NULL,
    utc_offset_s INTEGER NOT NULL,
    time_source TEXT NOT NULL,
    time_flag TEXT,
    hop_s REAL NOT NULL,
    channel TEXT NOT NULL,
    outcome TEXT NOT NULL,          -- reading, done, failed or live
    reason TEXT,                    -- why it failed, or what was wrong with a file that is done
    next_window INTEGER NOT NULL,
    firm_windows INTEGER NOT NULL,  -- later windows are analysed again if the file turns out to be unfinished
    analysed_s REAL NOT NULL,
    duration_s REAL NOT NULL,
    rate INTEGER NOT NULL,
    path BLOB,                      -- NULL for live audio, and once another file has taken this one's place
    file TEXT,                      -- the last path, for people
    signature TEXT NOT NULL,        -- size and times when it was read
    inode INTEGER NOT NULL,
    head TEXT NOT NULL,             -- a hash of its first audio, to find it under a new name
    mark_bytes INTEGER NOT NULL,
    mark TEXT NOT NULL,             -- a hash across its first mark_bytes of audio, to tell grown from replaced
    run TEXT NOT NULL,              -- the bundle of a reanalysis; empty for a first analysis
    replaces TEXT,                  -- the key of the analysis that this one takes over from when it is done
    shown INTEGER NOT NULL          -- whether this is the recording's current analysis
);
CREATE INDEX recordings_path ON recordings (path) WHERE path IS NOT NULL AND shown;
CREATE INDEX recordings_head ON recordings (head, inode);
CREATE INDEX recordings_source ON recordings (source, outcome) WHERE shown;
CREATE INDEX recordings_start ON recordings (source, start) WHERE shown;
CREATE INDEX recordings_flawed ON recordings (id) WHERE reason IS NOT NULL AND shown;

CREATE TABLE events (
    seq INTEGER PRIMARY KEY AUTOINCREMENT,
    id TEXT NOT NULL,
    recording INTEGER NOT NULL REFERENCES recordings,
    window INTEGER NOT NULL,
    channel INTEGER NOT NULL,
    offset_s REAL NOT NULL,
    duration_s REAL NOT NULL,
    start REAL NOT NULL,
    hour INTEGER NOT NULL,          -- hours since 1970 on the recorder's clock
    known INTEGER NOT NULL,
    nearest TEXT NOT NULL,
    also TEXT,
    knownness REAL NOT NULL,
    threshold REAL NOT NULL,
    bundle TEXT NOT NULL,
    group_id INTEGER,
    fresh INTEGER NOT NULL,
    speech INTEGER NOT NULL,        -- its clip was withheld
    shown INTEGER NOT NULL,
    UNIQUE (recording, window, channel)
);
CREATE INDEX events_start ON events (start);
CREATE INDEX events_group ON events (group_id, start) WHERE group_id IS NOT NULL;

-- Windows without a signal: a dead microphone, or silence that a triggered recorder left out.
CREATE TABLE flat_windows (
    recording INTEGER REFERENCES recordings, window INTEGER, PRIMARY KEY (recording, window)
) WITHOUT ROWID;

-- One for each embedding id: the frame in which its embeddings are grouped and searched.
CREATE TABLE spaces (id INTEGER PRIMARY KEY, embedding_id TEXT NOT NULL UNIQUE, frame BLOB NOT NULL);

CREATE TABLE embeddings (
    event INTEGER PRIMARY KEY REFERENCES events ON DELETE CASCADE,
    space INTEGER NOT NULL REFERENCES spaces,
    sketch BLOB NOT NULL,           -- 256 bits, for a first pass of "more like this"
    vector BLOB NOT NULL            -- a float32 scale, then each value's signed square root as an int8
);
CREATE INDEX embeddings_sketch ON embeddings (event, space, sketch);

CREATE TABLE groups (
    id INTEGER PRIMARY KEY,
    space INTEGER NOT NULL REFERENCES spaces,
    mean BLOB,                      -- of its members' unit vectors; NULL once it takes no more
    weight INTEGER NOT NULL,
    count INTEGER NOT NULL DEFAULT 0,
    merged_into INTEGER,
    suggestion TEXT
);
CREATE INDEX groups_count ON groups (count);

CREATE TABLE clips (
    event INTEGER PRIMARY KEY,      -- outlives its event once labelled
    name TEXT NOT NULL UNIQUE,      -- clips/<name>.wav
    recording TEXT NOT NULL,
    bucket TEXT NOT NULL,           -- clips compete within a group, or within a class and day
    merit REAL NOT NULL,
    bytes INTEGER NOT NULL,
    label TEXT                      -- NULL until reviewed; empty if dropped
);
CREATE INDEX clips_bucket ON clips (bucket, label, merit);
CREATE INDEX clips_label ON clips (label) WHERE label IS NOT NULL;

CREATE TABLE actions (id INTEGER PRIMARY KEY, summary TEXT NOT NULL, earlier TEXT NOT NULL);
CREATE TABLE lessons (
    id INTEGER PRIMARY KEY, time REAL NOT NULL, base TEXT NOT NULL, bundle TEXT NOT NULL, results TEXT NOT NULL,
    active INTEGER NOT NULL
);

CREATE TABLE gaps (source TEXT, start REAL, end REAL NOT NULL, reason TEXT NOT NULL, PRIMARY KEY (source, start));
CREATE TABLE alerts (
    seq INTEGER PRIMARY KEY AUTOINCREMENT, time REAL NOT NULL, kind TEXT NOT NULL, source TEXT NOT NULL,
    event TEXT NOT NULL, start TEXT NOT NULL, group_id INTEGER
);
CREATE TABLE cursors (output TEXT PRIMARY KEY, seq INTEGER NOT NULL);
CREATE TABLE facts (name TEXT PRIMARY KEY, value TEXT NOT NULL);

-- Kept by the triggers below, so that the page never counts events. The label of unknowns is empty.
CREATE TABLE activity (hour INTEGER, label TEXT, count INTEGER NOT NULL, PRIMARY KEY (hour, label)) WITHOUT ROWID;

CREATE TRIGGER event_added AFTER INSERT ON events WHEN new.shown BEGIN
    INSERT INTO activity VALUES (new.hour, iif(new.known, new.nearest, ''), 1) ON CONFLICT DO UPDATE SET count = count + 1;
    UPDATE groups SET count = count + 1 WHERE id = new.group_id;
END;
CREATE TRIGGER event_removed AFTER DELETE ON events BEGIN
    UPDATE activity SET count = count - old.shown WHERE hour = old.hour AND label = iif(old.known, old.nearest, '');
    UPDATE groups SET count = count - old.shown WHERE id = old.group_id;
    DELETE FROM clips WHERE event = old.seq AND label IS NULL;
END;
CREATE TRIGGER event_changed AFTER UPDATE OF hour, shown, group_id ON events BEGIN
    UPDATE activity SET count = count - old.shown WHERE hour = old.hour AND label = iif(old.known, old.nearest, '');
    INSERT INTO activity VALUES (new.hour, iif(new.known, new.nearest, ''), new.shown)
        ON CONFLICT DO UPDATE SET count = count + new.shown;
    UPDATE groups SET count = count - old.shown WHERE id = old.group_id;
    UPDATE groups SET count = count + new.shown WHERE id = new.group_id;
END;

CREATE VIEW event_rows AS
SELECT e.*, r.key, r.source, r.recorder, r.file, r.rate, r.utc_offset_s, r.time_source, r.time_flag, r.run,
       r.duration_s AS recording_s, r.start AS recording_start, c.name AS clip, c.label AS reviewed
FROM events e JOIN recordings r ON r.id = e.recording LEFT JOIN clips c ON c.event = e.seq;
