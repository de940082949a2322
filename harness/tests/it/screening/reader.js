// Reads the first passage of the page's screening section, and leaves what it saw in the document.
const [left, right] = document.querySelectorAll("#screening .passage pre");
const [leftBox, rightBox] = [left, right].map((pane) => pane.getBoundingClientRect());
const seen = {
  left: left.textContent,
  right: right.textContent,
  sideBySide: leftBox.width > 0 && leftBox.right <= rightBox.left,
  images: document.images.length,
};
document.body.appendChild(document.createElement("output")).textContent = JSON.stringify(seen);
