"""The size of Bird-MAE's input, which its front end and its network share. Only the network needs PyTorch."""

IMAGE_FRAMES, MEL_BINS = 512, 128
