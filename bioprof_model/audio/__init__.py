"""From files and arrays to 8 s windows at 32 kHz."""

SAMPLE_RATE = 32_000
WINDOW_S = 8
WINDOW_SAMPLES = WINDOW_S * SAMPLE_RATE

MIN_RATE, MAX_RATE = 4_000, 768_000
MAX_CHANNELS = 64
MAX_DURATION_S = 31 * 24 * 3600

WAV_SUFFIXES = frozenset({".wav", ".wave", ".bwf", ".rf64"})
MP4_SUFFIXES = frozenset({".m4a", ".m4b", ".mp4", ".mov", ".3gp", ".3gpp", ".3ga"})
CONTAINERS = {
    "wav": " ".join(WAV_SUFFIXES),
    "mov": " ".join(MP4_SUFFIXES),
    "mp3": ".mp3 .mp2 .mpga",
    "ogg": ".ogg .oga .opus .spx",
    "aiff": ".aif .aiff .aifc",
    "asf": ".wma .asf .wmv",
    "matroska": ".mka .mkv .webm .weba",
    "mpegts": ".mts .m2ts",
    "au": ".au .snd",
    "amr": ".amr .awb",
} | {name: f".{name}" for name in ("flac", "aac", "wv", "w64", "caf", "ape", "tta", "ac3", "eac3", "avi", "voc", "dss")}
"""FFmpeg's name for each, and its suffixes."""
SUFFIXES = frozenset(" ".join(CONTAINERS.values()).split())
PROPRIETARY_SUFFIXES = frozenset({".w4v", ".wac"})
