"""Label photos with a .tflite file of any precision. It needs only `pip install ai-edge-litert pillow`.

python classify_litert.py student.int8.tflite photo.jpg
"""

import sys
import zipfile

import numpy as np
from ai_edge_litert.interpreter import Interpreter
from PIL import Image, ImageOps

model, *photos = sys.argv[1:]
labels = zipfile.ZipFile(model).read("labels.txt").decode().splitlines()
interpreter = Interpreter(model)
interpreter.allocate_tensors()
(pixels,), (logits,) = interpreter.get_input_details(), interpreter.get_output_details()
_, size, _, channels = pixels["shape"]

for photo in photos:
    image = ImageOps.exif_transpose(Image.open(photo)).convert("RGB" if channels == 3 else "L")
    levels = np.asarray(ImageOps.fit(image, (size, size)), np.float32).reshape(pixels["shape"])
    interpreter.set_tensor(pixels["index"], levels / 255)
    interpreter.invoke()
    print(labels[interpreter.get_tensor(logits["index"]).argmax()])
