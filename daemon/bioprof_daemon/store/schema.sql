-- Format 2. Times are Unix seconds. A change here needs a new version, and a step in migration.py.
-- There are three kinds of fact: what was heard, what was decided from that, and what a person said.

CREATE TABLE recordings (
    id INTEGER PRIMARY KEY,
    key TEXT NOT NULL UNIQUE,
    source TEXT NOT NULL,
    recorder TEXT NOT NULL,
    start REAL NOT NULL,
    utc_offset_s INTEGER NOT NULL,
    time_source TEXT NOT NULL,
    time_flag TEXT,
    zone TEXT,                      -- the setting that its time was read in; NULL if it gave an offset, empty if unknown
    hop_s REAL NOT NULL,
    channel TEXT NOT NULL,
    outcome TEXT NOT NULL,          -- reading, done, failed, live, or lost: known only from its labels
    reason TEXT,                    -- why it failed, or what was wrong with a file that is done
    failure TEXT,                   -- the kind of failure
    next_window INTEGER NOT NULL,
    firm_windows INTEGER NOT NULL,  -- later windows are analysed again if the file turns out to be unfinished
    analysed_s REAL NOT NULL,
    duration_s REAL NOT NULL,
    rate INTEGER NOT NULL,
    path BLOB,                      -- NULL for live audio, and once another file has taken this one's place
    file TEXT,                      -- the last path, for people
    found_in TEXT NOT NULL,         -- the source that the path is in, which a move may change
    size INTEGER NOT NULL,          -- this and the times: of the file when it was read
    mtime_ns INTEGER NOT NULL,
    ctime_ns INTEGER NOT NULL,
    inode INTEGER NOT NULL,
    head TEXT NOT NULL,             -- a hash of its first audio, to find it under a new name
    mark_bytes INTEGER NOT NULL,
    mark TEXT NOT NULL,             -- a hash across its first mark_bytes of audio, to tell grown from replaced
    audio_hash TEXT NOT NULL,       -- of all its audio, whatever its tags say
    replaces TEXT,                  -- while a recording's audio is heard again: its key. It takes over these results
    recorder_from TEXT NOT NULL DEFAULT '',  -- how the recorder was guessed: metadata, name, folder or source
    site TEXT,                      -- from sites.csv; empty outside its deployments' dates; NULL if it has no row there
    site_place TEXT,                -- this and the next two are LAT,LON, and the first that is given holds: sites.csv's,
    own_place TEXT,                 -- the recorder's own,
    given_place TEXT,               -- and the settings'
    clock_error_s REAL NOT NULL DEFAULT 0,  -- by which its clock was ahead. `start` has been corrected
    own_offset_s INTEGER,           -- the offset that the file gave, where its site's zone has taken its place
    decided_with TEXT NOT NULL DEFAULT '',  -- a hash of the model and settings behind its events; empty if mixed
    shown INTEGER AS (replaces IS NULL),
    site_name TEXT AS (coalesce(site, recorder))
);
CREATE INDEX recordings_path ON recordings (path) WHERE path IS NOT NULL AND shown;
CREATE INDEX recordings_head ON recordings (head, inode);
CREATE INDEX recordings_audio ON recordings (audio_hash, start);
CREATE INDEX recordings_source ON recordings (source, outcome) WHERE shown;
CREATE INDEX recordings_start ON recordings (source, start) WHERE shown;
CREATE INDEX recordings_flawed ON recordings (id) WHERE reason IS NOT NULL AND shown;

-- Other files with a recording's audio. They are not analysed.
CREATE TABLE copies (
    path BLOB PRIMARY KEY,
    recording INTEGER NOT NULL REFERENCES recordings ON DELETE CASCADE,
    found_in TEXT NOT NULL,
    size INTEGER NOT NULL,
    mtime_ns INTEGER NOT NULL,
    ctime_ns INTEGER NOT NULL
);
CREATE INDEX copies_recording ON copies (recording);

CREATE TABLE gaps (source TEXT, start REAL, end REAL NOT NULL, reason TEXT NOT NULL, PRIMARY KEY (source, start));

-- Heard ---------------------------------------------------------------------------------------------------------------

-- One for each embedding id.
CREATE TABLE spaces (
    id INTEGER PRIMARY KEY,
    embedding_id TEXT NOT NULL UNIQUE,
    scaling BLOB,                   -- how its embeddings are standardised for comparing; NULL without a bundle
    layout TEXT,                    -- JSON: the sizes of its records in `heard`, and where its views lie
    heard_bytes INTEGER NOT NULL DEFAULT 0
);

CREATE TABLE heard (
    id INTEGER PRIMARY KEY,
    recording INTEGER NOT NULL REFERENCES recordings ON DELETE CASCADE,
    window INTEGER NOT NULL,
    channel INTEGER NOT NULL,
    space INTEGER NOT NULL REFERENCES spaces,
    record BLOB NOT NULL,           -- see bioprof_model/heard.py
    checksum INTEGER NOT NULL,      -- its CRC-32, because SQLite doesn't notice damage within a value
    UNIQUE (recording, window, channel)
);

-- Windows without a signal: a dead microphone, or silence that a triggered recorder left out.
CREATE TABLE flat_windows (
    recording INTEGER NOT NULL REFERENCES recordings ON DELETE CASCADE,
    window INTEGER NOT NULL,
    channel INTEGER NOT NULL,       -- 0 if all that were analysed are flat
    UNIQUE (recording, window, channel)
);

-- The running mean of what each recorder hears. Unknown sounds are grouped by how they differ from it.
CREATE TABLE backgrounds (
    space INTEGER REFERENCES spaces, source TEXT, recorder TEXT, mean BLOB NOT NULL, weight INTEGER NOT NULL,
    UNIQUE (space, source, recorder)
);

CREATE TABLE clips (
    name TEXT PRIMARY KEY,          -- clips/<name>.wav
    recording INTEGER NOT NULL,
    channel INTEGER NOT NULL,
    offset_s REAL NOT NULL,
    duration_s REAL NOT NULL,
    bytes INTEGER NOT NULL,
    checksum INTEGER,               -- its CRC-32; NULL from format 1
    is_sample INTEGER NOT NULL DEFAULT 0  -- kept for its score, and not as one of the best
);
CREATE INDEX clips_recording ON clips (recording);

-- Decided -------------------------------------------------------------------------------------------------------------

CREATE TABLE events (
    seq INTEGER PRIMARY KEY AUTOINCREMENT,
    id TEXT NOT NULL,
    recording INTEGER NOT NULL REFERENCES recordings ON DELETE CASCADE,
    window INTEGER NOT NULL,
    channel INTEGER NOT NULL,
    offset_s REAL NOT NULL,
    duration_s REAL NOT NULL,
    start REAL NOT NULL,
    hour INTEGER NOT NULL,          -- hours since 1970 on the recorder's clock
    kind TEXT NOT NULL,             -- detection, unknown, or missed: a person named a sound where the model has none.
                                    -- Or retracted, and not shown: it tells the outputs that this id was taken back
    nearest TEXT,
    scientific_name TEXT,
    knownness REAL,
    threshold REAL,
    bundle TEXT,
    group_id INTEGER,
    likeness REAL,                  -- to its group
    suggestion TEXT,
    suggestion_scientific_name TEXT,
    suggestion_score REAL,
    fresh INTEGER NOT NULL DEFAULT 0,
    replayed INTEGER NOT NULL DEFAULT 0,
    shown INTEGER NOT NULL,         -- 0 for the results of an earlier bundle
    clip TEXT,
    speech INTEGER NOT NULL DEFAULT 0,  -- its clip was withheld
    label TEXT,                     -- the id of the label that applies to it
    reviewed TEXT,                  -- that label's name; empty if dropped, and a space if unsure
    decided TEXT AS (CASE kind WHEN 'detection' THEN nearest WHEN 'unknown' THEN 'unknown' ELSE 'background' END),
    name TEXT AS (iif(reviewed > ' ', reviewed, decided))  -- what was said overrides what was decided
);
CREATE INDEX events_recording ON events (recording, window);
CREATE INDEX events_start ON events (start);
CREATE INDEX events_group ON events (group_id, start) WHERE group_id IS NOT NULL;
CREATE INDEX events_clip ON events (clip) WHERE clip IS NOT NULL;
CREATE INDEX events_group_clips ON events (group_id, nearest, hour) WHERE clip IS NOT NULL;

-- For "more like this".
CREATE TABLE sketches (
    event INTEGER PRIMARY KEY REFERENCES events ON DELETE CASCADE,
    space INTEGER NOT NULL REFERENCES spaces,
    sketch BLOB NOT NULL            -- 256 bits, for a first pass
);
-- Events from format 1 have nothing in `heard`, but they have this.
CREATE TABLE event_vectors (
    event INTEGER PRIMARY KEY REFERENCES events ON DELETE CASCADE,
    vector BLOB NOT NULL            -- a float32 scale, then each value's signed square root as an int8
);

CREATE TABLE groups (
    id INTEGER PRIMARY KEY,
    space INTEGER REFERENCES spaces ON DELETE CASCADE,
    mean BLOB,                      -- of its members' unit vectors; NULL once it takes no more
    weight INTEGER NOT NULL,
    count INTEGER NOT NULL DEFAULT 0,
    merged_into INTEGER,
    turn INTEGER NOT NULL DEFAULT 0,  -- higher for a group that took a member later
    suggestion TEXT                 -- from format 1, whose events have none of their own
);
CREATE INDEX groups_count ON groups (count);

CREATE TABLE alerts (
    seq INTEGER PRIMARY KEY AUTOINCREMENT, time REAL NOT NULL, kind TEXT NOT NULL, source TEXT NOT NULL,
    event TEXT NOT NULL, start TEXT NOT NULL, group_id INTEGER, recorder TEXT, suggestion TEXT, label TEXT
);

-- Runs of 16,384 events or recordings as arrays, so that the page never counts rows; see blocks.py. The triggers below
-- remove a block when one of its rows changes.
CREATE TABLE blocks (
    id INTEGER PRIMARY KEY AUTOINCREMENT, kind TEXT NOT NULL, number INTEGER NOT NULL, words TEXT NOT NULL,
    arrays BLOB NOT NULL, UNIQUE (kind, number)
);

-- Said ----------------------------------------------------------------------------------------------------------------

CREATE TABLE labels (
    id TEXT PRIMARY KEY,
    recording TEXT NOT NULL,        -- its key
    channel INTEGER NOT NULL,
    start_s REAL NOT NULL,
    end_s REAL NOT NULL,
    about TEXT NOT NULL,            -- what the model had decided there
    alone INTEGER NOT NULL,         -- whether that was the only event in its window
    name TEXT,                      -- empty if dropped; a space if unsure; NULL once undone
    scientific_name TEXT,
    who TEXT,
    time REAL NOT NULL,             -- 0 from format 1, which kept neither who nor when
    clip TEXT,
    revision INTEGER NOT NULL DEFAULT 1,  -- see journal.py
    sample TEXT,                    -- if it is an answer about a validation sample: which sites and dates that is of
    knownness REAL,                 -- and the detection's then,
    bundle TEXT                     -- from this bundle
);
CREATE INDEX labels_recording ON labels (recording);
CREATE INDEX labels_sample ON labels (about) WHERE sample IS NOT NULL;
CREATE INDEX labels_clip ON labels (clip);

-- For undoing: each label as it was before an action.
CREATE TABLE actions (id INTEGER PRIMARY KEY AUTOINCREMENT, summary TEXT NOT NULL, time REAL);
CREATE TABLE action_labels (
    action INTEGER REFERENCES actions ON DELETE CASCADE, label TEXT, name TEXT, scientific_name TEXT, who TEXT,
    time REAL, about TEXT, sample TEXT, UNIQUE (action, label)
);

CREATE TABLE lessons (
    id INTEGER PRIMARY KEY, time REAL NOT NULL, base TEXT NOT NULL, bundle TEXT NOT NULL, results TEXT NOT NULL,
    active INTEGER NOT NULL, revision INTEGER NOT NULL DEFAULT 1
);

-- The daemon's own notes ----------------------------------------------------------------------------------------------

CREATE TABLE cursors (output TEXT PRIMARY KEY, seq INTEGER NOT NULL);
CREATE TABLE facts (name TEXT PRIMARY KEY, value TEXT NOT NULL);

CREATE TRIGGER heard_added AFTER INSERT ON heard BEGIN
    UPDATE spaces SET heard_bytes = heard_bytes + length(new.record) WHERE id = new.space;
END;
CREATE TRIGGER heard_removed AFTER DELETE ON heard BEGIN
    UPDATE spaces SET heard_bytes = heard_bytes - length(old.record) WHERE id = old.space;
END;
CREATE TRIGGER event_added AFTER INSERT ON events WHEN new.shown BEGIN
    DELETE FROM blocks WHERE kind = 'events' AND number = new.seq >> 14;
    UPDATE groups SET count = count + 1 WHERE id = new.group_id;
END;
CREATE TRIGGER event_removed AFTER DELETE ON events WHEN old.shown BEGIN
    DELETE FROM blocks WHERE kind = 'events' AND number = old.seq >> 14;
    UPDATE groups SET count = count - 1 WHERE id = old.group_id;
END;
CREATE TRIGGER event_changed AFTER UPDATE OF start, shown, reviewed, label, clip, recording ON events BEGIN
    DELETE FROM blocks WHERE kind = 'events' AND number = new.seq >> 14;
END;
CREATE TRIGGER event_regrouped AFTER UPDATE OF shown, group_id ON events BEGIN
    UPDATE groups SET count = count - old.shown WHERE id = old.group_id;
    UPDATE groups SET count = count + new.shown WHERE id = new.group_id;
END;
CREATE TRIGGER recording_added AFTER INSERT ON recordings BEGIN
    DELETE FROM blocks WHERE kind = 'recordings' AND number = new.id >> 14;
END;
CREATE TRIGGER recording_removed AFTER DELETE ON recordings BEGIN
    DELETE FROM blocks WHERE kind = 'recordings' AND number = old.id >> 14;
END;
CREATE TRIGGER recording_changed AFTER UPDATE ON recordings BEGIN
    DELETE FROM blocks WHERE kind = 'recordings' AND number = new.id >> 14;
END;
CREATE TRIGGER recording_moved AFTER UPDATE ON recordings
WHEN (new.site, new.source, new.recorder, new.time_flag, new.path IS NULL)
     IS NOT (old.site, old.source, old.recorder, old.time_flag, old.path IS NULL) BEGIN
    DELETE FROM blocks WHERE kind = 'events' AND number IN (SELECT seq >> 14 FROM events WHERE recording = new.id);
END;

-- Exports, the page and messages all read this.
CREATE VIEW event_rows AS
SELECT e.*, r.key, r.source, r.recorder, r.file, r.rate, r.hop_s, r.analysed_s, r.site_name AS site, r.utc_offset_s,
       coalesce(r.site_place, r.own_place, r.given_place) AS place, r.time_source, r.time_flag,
       r.duration_s AS recording_s, l.who AS reviewed_by, nullif(l.time, 0) AS reviewed_at, l.sample,
       c.offset_s AS clip_offset_s,
       iif(e.name = e.decided, e.scientific_name, l.scientific_name) AS species,
       CASE WHEN reviewed = '' THEN 'dropped' WHEN reviewed = ' ' THEN 'unsure' WHEN reviewed = decided THEN 'confirmed'
            WHEN l.scientific_name = e.scientific_name THEN 'confirmed' WHEN reviewed > '' THEN 'corrected' END AS review
FROM events e JOIN recordings r ON r.id = e.recording LEFT JOIN labels l ON l.id = e.label
LEFT JOIN clips c ON c.name = e.clip;
