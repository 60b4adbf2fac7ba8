// From a picture to the model's input. A canvas shrinks pictures in each browser's own way, so this resizes as Pillow does.

const ONE = 2 ** 22; // Pillow's weights are fixed-point
const STRIP = 256; // rows read at a time, since a phone refuses a canvas as large as its own photos

const roundToEven = (x) => (x % 1 === 0.5 ? 2 * Math.round(x / 2) : Math.round(x));

// The part of the picture that the model sees, and where that goes in its square. Each is left, top, width and height.
function placement(width, height, { size, fit }) {
  const whole = [0, 0, width, height], square = [0, 0, size, size], side = Math.min(width, height);
  if (fit === "squash") return [whole, square];
  if (fit !== "pad") return [[(width - side) / 2, (height - side) / 2, side, side], square];
  const inside = [width, height].map((length) => Math.max(1, roundToEven((length * size) / Math.max(width, height))));
  return [whole, [...inside.map((length) => (size - length) >> 1), ...inside]];
}

function cubic(x) {
  return x < 1 ? (1.5 * x - 2.5) * x * x + 1 : x < 2 ? (((x - 5) * x + 8) * x - 4) * -0.5 : 0;
}

// For each resized line: the first line that it is made from, and the weights from there on.
function filters(start, length, count, limit) {
  const scale = length / count, spread = Math.max(scale, 1);
  return Array.from({ length: count }, (_, line) => {
    const centre = start + (line + 0.5) * scale;
    const first = Math.max(Math.trunc(centre - 2 * spread + 0.5), 0);
    const end = Math.min(Math.trunc(centre + 2 * spread + 0.5), limit);
    const weights = Array.from({ length: end - first }, (_, i) => cubic(Math.abs(first + i + 0.5 - centre) / spread));
    const sum = weights.reduce((a, b) => a + b);
    return { first, weights: Int32Array.from(weights, (each) => Math.round((each / sum) * ONE)) };
  });
}

function filtered(levels, start, stride, { first, weights }) {
  let sum = ONE / 2;
  for (let i = 0, at = start + first * stride; i < weights.length; i++, at += stride) sum += levels[at] * weights[i];
  return Math.min(Math.max(sum >> 22, 0), 255);
}

// Floats from 0 to 1, channel by channel. What is transparent becomes white.
function pixelsOf(picture, about) {
  const { width, height } = picture, { size, channels } = about;
  const [box, [left, top, columns, rows]] = placement(width, height, about);
  const across = filters(box[0], box[2], columns, width), down = filters(box[1], box[3], rows, height);
  const strip = new OffscreenCanvas(width, STRIP).getContext("2d", { willReadFrequently: true });
  const narrow = new Uint8Array(channels * height * columns), pixels = new Float32Array(channels * size * size);
  strip.fillStyle = "white";
  for (let start = 0; start < height; start += STRIP) {
    strip.fillRect(0, 0, width, STRIP);
    strip.drawImage(picture, 0, -start);
    const rgba = strip.getImageData(0, 0, width, STRIP).data;
    for (let at = 0; channels === 1 && at < rgba.length; at += 4)
      rgba[at] = (rgba[at] * 19595 + rgba[at + 1] * 38470 + rgba[at + 2] * 7471 + 32768) >> 16;
    for (let y = start; y < Math.min(start + STRIP, height); y++)
      for (let c = 0; c < channels; c++)
        for (let x = 0; x < columns; x++)
          narrow[(c * height + y) * columns + x] = filtered(rgba, (y - start) * width * 4 + c, 4, across[x]);
  }
  for (let c = 0; c < channels; c++)
    for (let y = 0; y < rows; y++)
      for (let x = 0; x < columns; x++)
        pixels[(c * size + top + y) * size + left + x] = filtered(narrow, c * height * columns + x, columns, down[y]) / 255;
  return pixels;
}
