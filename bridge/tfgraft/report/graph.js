// Shows the boxes that drawing.py laid out. Whatever comes from a model is set as text, never as markup.
"use strict";
const byId = (id) => document.getElementById(id);
const { boxes, outputs } = JSON.parse(byId("boxes").textContent);
const [view, canvas, panel, search] = ["view", "canvas", "panel", "search"].map(byId);
const [root] = boxes;
const hint = [...panel.childNodes];
const SIDE = 14, HEADING = 12, MOST_LINKS = 40, MOST_UNFOLDED = 3000;
let zoom = 1, selected = null, matches = new Set();

for (const box of boxes) Object.assign(box, { parent: boxes[box.parent], children: [], readers: [] });
for (const box of boxes) {
  box.parent?.children.push(box);
  box.reads = (box.reads ?? []).map((number) => boxes[number]);
  for (const source of box.reads) source.readers.push(box);
}
const ancestors = (box) => (box.parent ? [box.parent, ...ancestors(box.parent)] : []);

function add(parent, tag, attributes = {}, text = "") {
  const element = document.createElementNS(parent.namespaceURI, tag);
  for (const [key, value] of Object.entries(attributes)) element.setAttribute(key, value);
  element.textContent = text;
  return parent.appendChild(element);
}

// Each scope was laid out with its boxes folded. This stretches one axis until the unfolded ones fit.
function stretch(scope, axis) {
  const halves = scope.children.filter((box) => box.isOpen).flatMap((box) => {
    const middle = box.centre[axis], half = box.size[axis] / 2, room = box.full[axis] / 2;
    return [[middle - half, middle, room], [middle, middle + half, room]];
  });
  const stops = [...new Set(halves.flatMap(([from, to]) => [from, to]))].sort((a, b) => a - b);
  const moved = new Map();
  stops.forEach((stop, i) => {
    const needs = halves.filter(([, to]) => to === stop).map(([from, , room]) => moved.get(from) + room);
    moved.set(stop, Math.max(i ? moved.get(stops[i - 1]) + stop - stops[i - 1] : stop, ...needs));
  });
  return (value) => {
    const i = stops.findLastIndex((stop) => stop <= value), [from, to] = [stops[i], stops[i + 1]];
    if (i < 0) return value;
    const slope = to === undefined ? 1 : (moved.get(to) - moved.get(from)) / (to - from);
    return moved.get(from) + (value - from) * slope;
  };
}

function measure(box) {
  box.full = box.size;
  if (!box.isOpen) return;
  box.children.forEach(measure);
  const [across, down] = [0, 1].map((axis) => stretch(box, axis));
  const width = across(box.inside.size[0]);
  box.full = [Math.max(width + 2 * SIDE, box.size[0]), down(box.inside.size[1]) + HEADING];
  box.place = ([x, y]) => [across(x) + (box.full[0] - width) / 2, down(y) + HEADING];
}

const gate = (scope, side) => [scope.place([scope.inside[side], 0])[0], side === "in" ? 0 : scope.full[1]];

// Where an arrow meets a box, given where it did while all was folded.
function anchor(scope, end, point, side) {
  const box = boxes[end];
  if (!box) return gate(scope, end);
  const offset = box.isOpen ? gate(box, side).map((x, i) => x - box.full[i] / 2) : point.map((x, i) => x - box.centre[i]);
  return scope.place(box.centre).map((x, i) => x + offset[i]);
}

function drawBox(parent, box, [x, y]) {
  const [width, height] = box.full;
  const classes = ["box", box.op ? "step" : "scope", box.isOpen ? "open" : box.colour, !box.kept && "cut"];
  const group = add(parent, "g", { transform: `translate(${x - width / 2} ${y - height / 2})` });
  const face = add(group, "g", { class: classes.filter(Boolean).join(" "), tabindex: 0, role: "button" });
  box.face = Object.assign(face, { box });
  add(face, "title", {}, box.name);
  add(face, "rect", { width, height, rx: box.op ? 4 : 10 });
  if (box.isOpen) drawInside(group, box);
  const front = box.isOpen ? Object.assign(add(group, "g", { class: "heading" }), { box }) : face;
  const [left, anchored] = box.isOpen ? [26, "start"] : [width / 2, "middle"];
  add(front, "text", { x: left, y: 17, "text-anchor": anchored, class: "label" }, box.label);
  if (box.inside) add(front, "text", { x: 8, y: 18, class: "fold" }, box.isOpen ? "−" : "+");
  if (box.isOpen) return;
  add(face, "text", { x: left, y: 32, "text-anchor": anchored, class: "note" }, box.note);
  const tags = add(face, "text", { x: width - 4, y: -4, class: "tag" });
  for (const kind of box.marks) add(tags, "tspan", { class: kind, dx: 5 }, kind);
}

function drawInside(group, scope) {
  for (const [start, end, isMain, curve] of scope.inside.arrows) {
    const [from, to] = [anchor(scope, start, curve[0], "out"), anchor(scope, end, curve.at(-1), "in")];
    const middle = curve.slice(1, -1).map(scope.place), goesOn = end === "out" || boxes[end].isOpen;
    const d = `M${from} C${[...middle, to].join(" ")}`;
    add(group, "path", { d, class: `arrow ${isMain ? "main" : "side"} ${goesOn ? "" : "tipped"}` });
  }
  for (const box of scope.children) drawBox(group, box, scope.place(box.centre));
}

function draw() {
  for (const box of boxes) box.face = null;
  measure(root);
  canvas.replaceChildren();
  drawInside(canvas, root);
  canvas.ownerSVGElement.setAttribute("viewBox", `0 0 ${root.full.join(" ")}`);
  setZoom(zoom);
  highlight();
}

const visible = (box) => [box, ...ancestors(box)].find((x) => x.face)?.face;

function highlight() {
  for (const face of canvas.querySelectorAll(".selected, .match")) face.classList.remove("selected", "match");
  for (const box of matches) visible(box).classList.add("match");
  if (selected) visible(selected).classList.add("selected");
}

// Keeps the middle of the view where it is.
function setZoom(wanted) {
  const next = Math.min(Math.max(wanted, 0.02), 2), style = canvas.ownerSVGElement.style;
  const [x, y] = [view.clientWidth / 2, view.clientHeight / 2];
  const [left, top] = [(view.scrollLeft + x) * (next / zoom) - x, (view.scrollTop + y) * (next / zoom) - y];
  zoom = next;
  [style.width, style.height] = root.full.map((size) => `${size * zoom}px`);
  view.scrollTo(left, top);
}

function centre(box) {
  const at = box.face.getBoundingClientRect(), frame = view.getBoundingClientRect();
  const down = at.y + Math.min(at.height, frame.height - 40) / 2 - frame.y - frame.height / 2;
  view.scrollBy(at.x + at.width / 2 - frame.x - frame.width / 2, down);
}

function reveal(box) {
  for (const scope of ancestors(box)) scope.isOpen = true;
  draw();
  centre(box);
  select(box);
}

function toggle(box) {
  if (!box.inside) return;
  const before = box.face.getBoundingClientRect();
  box.isOpen = !box.isOpen;
  draw();
  const after = box.face.getBoundingClientRect();
  view.scrollBy(after.x + after.width / 2 - before.x - before.width / 2, after.y - before.y);
  box.face.focus({ preventScroll: true });
}

function links(title, listed) {
  if (listed.length) add(panel, "h4", {}, title);
  for (const box of listed.slice(0, MOST_LINKS)) {
    add(panel, "button", { class: box.kept ? "link" : "link soft" }, box.name).onclick = () => reveal(box);
  }
  if (listed.length > MOST_LINKS) add(panel, "p", { class: "soft" }, `and ${listed.length - MOST_LINKS} more`);
}

function flag(purpose, text) {
  const row = add(panel, "div", { class: "flag" });
  add(row, "span", { class: "soft" }, purpose);
  const copy = add(row, "button", {}, "Copy"), code = add(row, "code", {}, text);
  copy.onclick = () => {
    getSelection().selectAllChildren(code);
    navigator.clipboard?.writeText(text).then(() => (copy.textContent = "Copied"));
  };
}

function select(box) {
  selected = box;
  highlight();
  panel.replaceChildren();
  add(panel, "h3", {}, box.name);
  add(panel, "p", { class: "soft" }, `${box.op ?? box.note.split("  ")[0]}${box.kept ? "" : ", cut away"}`);
  for (const text of box.texts) add(panel, "p", {}, text);
  if (box.inside) add(panel, "button", { id: "toggle" }, "Fold or unfold").onclick = () => (reveal(box), toggle(box), centre(box));
  else if (!box.op) add(panel, "p", {}, "The model is too large for this box to unfold. Draw a part of it with --output.");
  for (const [name, type] of box.tensors) {
    add(panel, "h4", {}, type);
    if (!(box.op && box.marks.includes("input"))) flag("End the model here", `--output ${name}`);
    if (box.kept && !box.marks.includes("output")) flag("Start the model here", `--input ${name} ${outputs}`.trim());
  }
  if (!box.tensors.length) add(panel, "p", { class: "soft" }, "It gives no tensor at which to cut.");
  links("Reads", box.reads);
  links("Read by", box.readers);
}

// A scope that matches stands for all that it holds.
function list(test, title) {
  const found = boxes.filter((box) => box !== root && test(box));
  matches = new Set(found.sort((a, b) => !a.kept - !b.kept));
  selected = null;
  highlight();
  panel.replaceChildren();
  add(panel, "h3", {}, `${found.length.toLocaleString("en")} found`);
  links(title, found);
}

search.oninput = () => {
  const text = search.value.trim().toLowerCase(), has = (word) => word?.toLowerCase().includes(text);
  list((box) => text && (has(box.op) || (has(box.name) && !(has(box.parent.name) && box.name.startsWith(box.parent.name)))), "By name or op");
  if (!text) panel.replaceChildren(...hint);
};
search.onkeydown = (event) => {
  const found = [...matches];
  if (event.key === "Enter" && found.length) reveal(found[(found.indexOf(selected) + 1) % found.length]);
};
const marked = (kind) => (box) => !box.inside && box.marks.includes(kind);
for (const key of byId("legend").querySelectorAll("button")) {
  const isCut = (box) => !box.kept && box.parent.kept;
  key.onclick = () => list(key.value === "cut" ? isCut : marked(key.value), key.textContent);
}

const boxAt = (event) => event.target.closest(".box, .heading")?.box;
canvas.onclick = (event) => {
  const box = boxAt(event);
  if (!box) return;
  if (event.target.matches(".fold") ? event.detail < 2 : event.detail === 2) toggle(box);
  select(box);
};
canvas.onkeydown = (event) => {
  const box = boxAt(event);
  if (box && event.key === "Enter") toggle(box), select(box);
};
view.onpointermove = (event) => {
  if (event.buttons === 1 && event.pointerType === "mouse" && event.target !== view) view.scrollBy(-event.movementX, -event.movementY);
};
view.addEventListener("wheel", (event) => {
  if (!event.ctrlKey) return;
  event.preventDefault();
  setZoom(zoom * Math.exp(-event.deltaY / 400));
}, { passive: false });

// Unfolds the scopes that only wrap the model, and shows its start or its fault.
function start() {
  for (const box of boxes) box.isOpen = box === root || (!!box.inside && box.kept > root.kept / 2 && box.colour !== "dropout");
  draw();
  setZoom(Math.max(Math.min(fitting(), 1), 0.8));
  const fault = boxes.find(marked("divergence")), input = boxes.find(marked("input"));
  if (fault) reveal(fault);
  else if (input) centre(visible(input).box);
}
const fitting = () => Math.min((view.clientWidth - 8) / root.full[0], (view.clientHeight - 8) / root.full[1]);
byId("closer").onclick = () => setZoom(zoom * 1.25);
byId("further").onclick = () => setZoom(zoom / 1.25);
byId("fit").onclick = () => setZoom(Math.min(fitting(), 1));
byId("reset").onclick = start;
byId("unfold").hidden = root.kept > MOST_UNFOLDED;
byId("unfold").onclick = () => {
  for (const box of boxes) box.isOpen ||= !!(box.inside && box.kept);
  draw();
  centre(visible(selected ?? root.children[0]).box);
};
start();
