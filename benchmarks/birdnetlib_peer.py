"""birdnetlib on some files, with a process on each core as it uses only one. Prints seconds, start-up aside.

birdnetlib pins an old watchdog, so it needs an environment of its own: pip install birdnetlib librosa resampy
ai-edge-litert. Usage: birdnetlib_peer.py FILE...
"""

import multiprocessing
import os
import sys
import time
import types


def work(files, ready, results):
    from ai_edge_litert import interpreter

    # It asks for LiteRT under its former name.
    sys.modules["tflite_runtime"] = types.SimpleNamespace(interpreter=interpreter)
    sys.modules["tflite_runtime.interpreter"], sys.stdout = interpreter, sys.stderr
    from birdnetlib import Recording
    from birdnetlib.analyzer import Analyzer

    analyzer = Analyzer()
    Recording(analyzer, files[0]).analyze()
    ready.wait()
    began = time.perf_counter()
    for file in files:
        Recording(analyzer, file).analyze()
    results.put(time.perf_counter() - began)


if __name__ == "__main__":
    cores = min(len(os.sched_getaffinity(0)), len(sys.argv) - 1)
    barrier, seconds = multiprocessing.Barrier(cores), multiprocessing.Queue()
    for core in range(cores):
        multiprocessing.Process(target=work, args=(sys.argv[1 + core :: cores], barrier, seconds), daemon=True).start()
    print(max(seconds.get(timeout=1800) for _ in range(cores)))
