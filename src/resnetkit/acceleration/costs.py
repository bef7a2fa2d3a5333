"""When fusing wins back the seconds of a capture. Both grow with a model's depth."""

WORTH_CAPTURING = 1500 * 224 * 224  # pixels, for inference
TRAINING_GAIN = 8  # A step is three passes, and fusing saves a third of each, where inference saves a tenth.


def worth_capturing(pixels: float, training: bool = False) -> bool:
    return pixels * (TRAINING_GAIN if training else 1) >= WORTH_CAPTURING
