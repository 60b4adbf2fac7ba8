// Choosing the image: from the gallery, or by upload, paste, drop or camera. The visitor's own join the gallery.
const tell = (text) => (one("#photo-problem").textContent = text);

function pick(thumbnail) {
  for (const each of all(".thumbnail-item")) {
    each.ariaPressed = each === thumbnail;
    each.tabIndex = each === thumbnail ? 0 : -1;
  }
  field("image").value = thumbnail.value;
  field("label").value = thumbnail.dataset.label;
  tell("");
  refresh();
}

async function addPhoto(file) {
  tell("Reading the photo.");
  const body = new FormData();
  body.append("files", file, file.name ?? "photo.png");
  try {
    const stored = await fetch("gradio_api/upload", { method: "POST", body });
    if (!stored.ok) return tell(stored.status === 413 ? "That file is over 64 MB. Try a smaller one." : "The upload failed. Reload this page.");
    const [path] = await stored.json();
    const read = await fetch(`robustc/view?${new URLSearchParams({ key: field("key").value, thumbnail: path })}`);
    if (!read.ok) return tell((await read.text()) || "The demo has restarted. Reload this page.");
    const thumbnail = one("#own-photo").content.firstElementChild.cloneNode(true);
    thumbnail.value = path;
    thumbnail.querySelector("img").src = await read.text();
    one("#gallery").prepend(thumbnail);
    one("#gallery").scrollLeft = 0;
    pick(thumbnail);
  } catch {
    tell("The demo did not answer. See its terminal, then reload this page.");
  }
}

async function pastePhoto() {
  const items = (await navigator.clipboard?.read?.().catch(() => null)) ?? [];
  for (const item of items) {
    const type = item.types.find((each) => each.startsWith("image/"));
    if (type) return addPhoto(await item.getType(type));
  }
  tell("No image could be read from the clipboard. Copy one, then press Ctrl-V or ⌘V.");
}

async function openCamera() {
  const stream = await navigator.mediaDevices?.getUserMedia({ video: { facingMode: "environment" } }).catch(() => null);
  if (!stream) return tell("No camera could be opened. Browsers allow one only on localhost or HTTPS, and only if you agree.");
  const dialog = one("#viewfinder"), video = dialog.querySelector("video");
  video.srcObject = stream;
  // Before the dialog closes, since a hidden video may have no frame to draw.
  dialog.onsubmit = ({ submitter }) => {
    if (submitter.value !== "take" || !video.videoWidth) return;
    const canvas = Object.assign(document.createElement("canvas"), { width: video.videoWidth, height: video.videoHeight });
    canvas.getContext("2d").drawImage(video, 0, 0);
    canvas.toBlob(addPhoto);
  };
  dialog.onclose = () => stream.getTracks().forEach((track) => track.stop());
  dialog.showModal();
}

document.addEventListener("click", ({ target }) => {
  const thumbnail = target.closest(".thumbnail-item");
  if (thumbnail) pick(thumbnail);
  if (target.id === "upload") one("#image [type=file]").click();
  if (target.id === "paste") pastePhoto();
  if (target.id === "camera") openCamera();
});

// The gallery is one stop for Tab, and the arrow keys move within it.
document.addEventListener("keydown", (event) => {
  const side = { ArrowLeft: "previousElementSibling", ArrowRight: "nextElementSibling" }[event.key];
  const next = side && event.target.closest(".thumbnail-item")?.[side];
  if (!next) return;
  event.preventDefault();
  next.focus();
  pick(next);
});

document.addEventListener("change", ({ target }) => {
  if (!target.matches("#image [type=file]") || !target.files.length) return;
  addPhoto(target.files[0]);
  target.value = "";
});

for (const kind of ["paste", "drop"]) {
  document.addEventListener(kind, (event) => {
    const [file] = (event.clipboardData ?? event.dataTransfer).files;
    if (!file) return;
    event.preventDefault();
    addPhoto(file);
  });
}
document.addEventListener("dragover", (event) => event.preventDefault());
