"""Label photos with MediaPipe and a .tflite file of a colour student. It needs only `pip install mediapipe pillow`.

python classify_mediapipe.py student.int8.tflite photo.jpg
"""

import json
import sys
import zipfile

import mediapipe
import numpy as np
from mediapipe.tasks.python.vision import ImageClassifier
from PIL import Image, ImageOps

model, *photos = sys.argv[1:]
about = json.loads(zipfile.ZipFile(model).read("robustc.json"))
size, threshold = int(about["image_size"]), json.loads(about["sure_threshold"])

with ImageClassifier.create_from_model_path(model) as classifier:
    for photo in photos:
        # MediaPipe would squash a photo that is not square. This is for data.fit=crop; see about["resize"].
        square = ImageOps.fit(ImageOps.exif_transpose(Image.open(photo)).convert("RGB"), (size, size))
        result = classifier.classify(mediapipe.Image(mediapipe.ImageFormat.SRGB, np.asarray(square)))
        best = result.classifications[0].categories[0]  # its score is its logit, which is the sureness
        doubt = ["not sure"] if threshold is not None and best.score < threshold else []
        print(best.category_name, f"{best.score:.3f}", *doubt, sep="\t")
