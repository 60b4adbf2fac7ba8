"""The names of the tests that a model is put to, for code that must know them without loading torch."""

SUITES = {  # the shortest first
    "quick": ("pgd-20", "apgd-t-20x3"),
    "screened": ("apgd-ce-10", "finish-t"),
    "standard": ("apgd-ce", "apgd-t"),
    "full": ("apgd-ce", "apgd-t", "fab-t", "square"),
}
DEFAULT_SUITE = "screened"
CUSTOM, BLACK_BOX = "custom", "black-box"  # attacks that were named, and those left for a model with no gradients

LIGHT_TITLES = {
    "half": "Half the light",
    "quarter": "A quarter of the light",
    "double": "Twice the light",
    "warm": "A warm cast",
    "cool": "A cool cast",
    "flat": "Half the contrast",
}
PUBLISHED_CORRUPTIONS = {
    "gaussian_noise": "Gaussian noise",
    "shot_noise": "Shot noise",
    "impulse_noise": "Impulse noise",
    "defocus_blur": "Defocus blur",
    "gaussian_blur": "Gaussian blur",
    "motion_blur": "Motion blur",
    "brightness": "Brightness",
    "contrast": "Low contrast",
    "pixelate": "Pixelation",
    "jpeg_compression": "JPEG",
}
CORRUPTION_TITLES = PUBLISHED_CORRUPTIONS | {"darkness": "Darkness", "warm_cast": "Warm cast", "cool_cast": "Cool cast"}
SHOWN_SEVERITY = 3
