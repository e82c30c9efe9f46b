"""From files and arrays to 8 s windows at 32 kHz."""

SAMPLE_RATE = 32_000
WINDOW_S = 8
WINDOW_SAMPLES = WINDOW_S * SAMPLE_RATE

MIN_RATE, MAX_RATE = 4_000, 768_000
MAX_CHANNELS = 64
MAX_DURATION_S = 31 * 24 * 3600

WAV_SUFFIXES = frozenset({".wav", ".rf64"})
SUFFIXES = WAV_SUFFIXES | {".flac", ".mp3", ".ogg", ".oga", ".opus", ".m4a", ".aif", ".aiff"}
PROPRIETARY_SUFFIXES = frozenset({".w4v", ".wac"})
