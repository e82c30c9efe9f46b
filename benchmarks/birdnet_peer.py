"""The makers' `birdnet` package on some files, with a worker on each core. Prints seconds, start-up aside.

It needs an environment of its own: pip install birdnet. Usage: birdnet_peer.py TFLITE LABELS FILE...
"""

import os
import sys
import time

if __name__ == "__main__":
    import birdnet

    model, labels, *files = sys.argv[1:]
    loaded = birdnet.load_custom("acoustic", "2.4", "tf", model, labels, library="litert")
    with loaded.predict_session(n_workers=len(os.sched_getaffinity(0))) as session:
        session.run(files[:1])
        began = time.perf_counter()
        session.run(files)
        print(time.perf_counter() - began)
