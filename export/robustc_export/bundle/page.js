const $ = (id) => document.getElementById(id);
const about = JSON.parse($("about").textContent);
let camera = null; // its stream, while it is on
let turn = 0; // only the newest photo's answer is shown

async function unpacked(name, type) {
  const text = atob($(`packed-${name}`).textContent), bytes = new Uint8Array(text.length);
  for (let i = 0; i < text.length; i++) bytes[i] = text.charCodeAt(i);
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
  return new Response(stream, { headers: { "Content-Type": type } }).blob();
}

async function load() {
  const ort = await import(URL.createObjectURL(await unpacked("script", "text/javascript")));
  ort.env.wasm.numThreads = 1; // more need headers that only a server can send
  ort.env.wasm.wasmPaths = { wasm: URL.createObjectURL(await unpacked("wasm", "application/wasm")) };
  const session = await ort.InferenceSession.create(await (await unpacked("model", "")).arrayBuffer());
  const shape = [1, about.channels, about.size, about.size];
  return async (pixels) => (await session.run({ pixels: new ort.Tensor(pixels, shape) })).logits.data;
}
const model = load();

// A row of `robustc predict --top 3`. Other scripts on the page may call it, with a file or a video.
async function classify(source, preview = () => {}) {
  const picture = await createImageBitmap(source, { colorSpaceConversion: about.profiles ? "default" : "none" });
  const logits = [...(await (await model)(pixelsOf(picture, about)))];
  preview(picture);
  picture.close();
  if (!logits.every(Number.isFinite)) throw new Error("The model's output is not finite.");
  const places = [...logits.keys()].sort((a, b) => logits[b] - logits[a]), best = logits[places[0]];
  const sum = logits.reduce((total, logit) => total + Math.exp(logit - best), 0);
  const top = places.slice(0, 3).map((at) => ({ label: about.classes[at], confidence: Math.exp(logits[at] - best) / sum }));
  const judged = about.threshold === null ? { sure: null, sureness: null } : { sure: best >= about.threshold, sureness: best };
  return { ...top[0], ...judged, top };
}
window.classify = classify;

function draw(picture) {
  const view = $("view"), pen = view.getContext("2d");
  const [box, place] = placement(picture.width, picture.height, { size: view.width, fit: about.fit });
  pen.imageSmoothingQuality = "high";
  pen.fillStyle = "black";
  pen.fillRect(0, 0, view.width, view.height);
  pen.fillStyle = "white";
  pen.fillRect(...place);
  pen.drawImage(picture, ...box, ...place);
  showView(true);
}

function showView(shown) {
  [$("view").hidden, $("hint").hidden] = [!shown, shown];
}

// Names are only ever set as text.
function say(state, answer, note, top = []) {
  if (state) $("result").dataset.state = state;
  $("result").setAttribute("aria-busy", "false");
  [$("answer").textContent, $("note").textContent] = [answer, note];
  $("top").replaceChildren();
  for (const { label, confidence } of top) {
    const row = $("top").appendChild(document.createElement("li"));
    row.style.setProperty("--share", `${100 * confidence}%`);
    for (const text of [label, `${Math.round(100 * confidence)}%`]) row.appendChild(document.createElement("bdi")).textContent = text;
  }
}

async function show(source) {
  const mine = ++turn;
  $("result").setAttribute("aria-busy", "true");
  try {
    const { label, sure, top } = await classify(source, (picture) => mine === turn && draw(picture));
    if (mine !== turn) return;
    if (sure === false) say("unsure", "Not sure", `Its best guess is ${label}.`, top);
    else say("sure", label, sure ? "It is sure enough to answer." : "This model always answers, even for other things.", top);
  } catch (error) {
    if (mine !== turn) return;
    showView(false);
    if (error.name === "InvalidStateError") say("error", "Cannot read that", "This browser cannot open the file. Try a JPEG or PNG.");
    else say("error", "The model cannot run", error.message);
  }
}

function take(file) {
  if (!file) return;
  stopCamera();
  show(file);
}

function stopCamera() {
  camera?.getTracks().forEach((track) => track.stop());
  [camera, $("camera").textContent] = [null, "Use camera"];
  $("result").setAttribute("aria-live", "polite");
}

async function film() {
  const video = Object.assign(document.createElement("video"), { muted: true, playsInline: true });
  try {
    video.srcObject = await navigator.mediaDevices.getUserMedia({ video: { facingMode: "environment" } });
    stopCamera(); // of a second press while the browser asked
    [camera, $("camera").textContent] = [video.srcObject, "Keep this one"];
    await video.play();
  } catch {
    stopCamera();
    return say("error", "No camera", "Let this page use the camera, or choose a photo.");
  }
  $("result").setAttribute("aria-live", "off");
  while (camera === video.srcObject && camera.active) {
    await show(video);
    await new Promise(requestAnimationFrame);
  }
  if (camera === video.srcObject) stopCamera();
}

function pick(fromCamera) {
  if (fromCamera) $("file").setAttribute("capture", "environment");
  $("file").click();
  $("file").removeAttribute("capture");
}

$("choose").onclick = () => pick(false);
// Over plain HTTP there is no live picture, but a phone still offers its camera app.
$("camera").onclick = () => (camera ? stopCamera() : navigator.mediaDevices ? film() : pick(true));
$("file").onchange = ({ target }) => {
  take(target.files[0]);
  target.value = "";
};
document.onpaste = (event) => take(event.clipboardData.files[0]);
for (const kind of ["dragover", "dragleave", "drop"])
  document.addEventListener(kind, (event) => {
    event.preventDefault();
    document.body.classList.toggle("dragging", kind === "dragover");
    if (kind === "drop") take(event.dataTransfer.files[0]);
  });

const known = about.classes.slice(0, 12).join(", ") + (about.classes.length > 12 ? ", and more" : "");
model.then(
  () => turn || say(null, "Ready", `It knows ${known}.`),
  (error) => say("error", "The model cannot run", `Try a newer browser. ${error.message}`),
);
