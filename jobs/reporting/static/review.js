// The review queue. Every box here is in its label file's coordinates, and so is each image's viewBox.
"use strict";

const CARDS_PER_PAGE = 20;
const MIN_DRAG_SCREEN_PX = 4;
const ACTION_LABELS = { accept: "accepted", reject: "rejected", redraw: "redrawn" };
const { cards, stored_decisions: storedDecisions, storage_key: storageKey } = JSON.parse(
  document.querySelector("#queue").textContent,
);
const decisions = new Map();
const views = new Map();
const pager = new Pager(CARDS_PER_PAGE, (pageCards) => {
  views.clear();
  document.querySelector("#cards").replaceChildren(...pageCards.map(buildCard));
  views.get(pageCards[0])?.article.focus();
});

const getRowKey = (row) => JSON.stringify([row.sequence, row.frame]);
const isBox = (box) => Array.isArray(box) && box.length === 4 && box.every(Number.isFinite);
const hasArea = (box) => isBox(box) && box[2] > 0 && box[3] > 0;
const serializeDecisions = () => JSON.stringify({ ...storedDecisions, decisions: [...decisions.values()] }, null, 1);

/** Return the decision for `card`, or undefined if there is none or its original box differs. */
function getDecision(card) {
  const decision = decisions.get(getRowKey(card));
  return String(decision?.original) === String(card.original) ? decision : undefined;
}

function mergeDecisions(file) {
  const isValidDecision = (decision) =>
    typeof decision?.sequence === "string" &&
    Number.isInteger(decision.frame) &&
    Object.hasOwn(ACTION_LABELS, decision.action) &&
    (decision.original === null || isBox(decision.original)) &&
    (decision.action === "reject" || hasArea(decision.box));
  if (file?.format_version !== storedDecisions.format_version || !file.decisions?.every?.(isValidDecision)) {
    throw new Error(`expected a decisions file with format_version ${storedDecisions.format_version}`);
  }
  for (const decision of file.decisions) decisions.set(getRowKey(decision), decision);
}

function showWarning(text) {
  Object.assign(document.querySelector("#warning"), { textContent: text, hidden: !text });
}

function renderDecisions() {
  for (const view of views.values()) view.renderDecision();
  const decidedCount = cards.filter(getDecision).length;
  const otherCount = decisions.size - decidedCount;
  document.querySelector("#progress").textContent =
    `${decidedCount} of ${cards.length} decided` + (otherCount ? `, and ${otherCount} from other reviews` : "");
}

function persistDecisions() {
  try {
    localStorage.setItem(storageKey, serializeDecisions());
  } catch {
    showWarning("This browser cannot store your decisions: save them before you leave the page.");
  }
  renderDecisions();
}

function setDecision(card, action, box = null) {
  const { sequence, frame, original } = card;
  if (action) decisions.set(getRowKey(card), { sequence, frame, action, original, box });
  else decisions.delete(getRowKey(card));
  persistDecisions();
}

function moveFocus(card, offset) {
  const index = cards.indexOf(card) + offset;
  if (!cards[index]) return;
  if (!views.has(cards[index])) pager.showPageAt(index);
  views.get(cards[index]).article.focus();
  views.get(cards[index]).article.scrollIntoView({ block: "nearest" });
}

function createSvgElement(tag, attributes = {}) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  return element;
}

function setBounds(element, box) {
  ["x", "y", "width", "height"].forEach((name, index) => element.setAttribute(name, hasArea(box) ? box[index] : 0));
  return element;
}

function enableDrawing(svg, outline, card) {
  let start = null;
  const getSvgPoint = (event) =>
    new DOMPoint(event.clientX, event.clientY).matrixTransform(svg.getScreenCTM().inverse());
  const computeDragBox = ({ x, y }) =>
    [Math.min(x, start.x), Math.min(y, start.y), Math.abs(x - start.x), Math.abs(y - start.y)].map(
      (value) => Math.round(value * 10) / 10,
    );
  svg.classList.add("drawable");
  svg.onpointerdown = (event) => {
    if (event.button !== 0) return;
    start = getSvgPoint(event);
    svg.setPointerCapture(event.pointerId);
  };
  svg.onpointermove = (event) => void (start && setBounds(outline, computeDragBox(getSvgPoint(event))));
  svg.onpointerup = svg.onpointercancel = (event) => {
    const box = start && event.type === "pointerup" && computeDragBox(getSvgPoint(event));
    start = null;
    const isDrag = box && Math.min(box[2], box[3]) * svg.getScreenCTM().a >= MIN_DRAG_SCREEN_PX;
    if (isDrag) setDecision(card, "redraw", box);
    else renderDecisions();
  };
}

function buildPanel(panel, card, outlines) {
  const svg = createSvgElement("svg", { viewBox: panel.window.join(" "), role: "img" });
  const appendShape = (tag, attributes, box) => svg.append(setBounds(createSvgElement(tag, attributes), box));
  if (panel.image) appendShape("image", { href: panel.image, preserveAspectRatio: "none" }, panel.window);
  appendShape("rect", { class: "before" }, panel.old);
  appendShape("rect", { class: "after" }, panel.new);
  const isCurrentFrame = panel.frame === card.frame;
  if (isCurrentFrame) {
    outlines.push(svg.appendChild(createSvgElement("rect", { class: "drawn" })));
    enableDrawing(svg, outlines.at(-1), card);
  }
  const caption = createElement("figcaption", {}, panel.is_full_frame ? "full frame" : `frame ${panel.frame}`);
  const className = panel.is_full_frame ? "full-frame" : isCurrentFrame ? "current" : "";
  return createElement("figure", { className }, svg, caption);
}

function describeState(card) {
  if (card.protected) return "In an evaluation split: nothing is written without --change-evaluation-splits.";
  if (card.changed) return "The new box is in the cleaned data set.";
  return card.proposed ? "The new box is only a suggestion." : "There is no new box to suggest.";
}

function buildCard(card) {
  const outlines = [];
  const createButton = (className, text, onclick) => createElement("button", { className, onclick }, text);
  const accept = createButton("accept", "Accept new", () => setDecision(card, "accept", card.proposed));
  const reject = createButton("reject", "Reject: keep old", () => setDecision(card, "reject"));
  const undo = createButton("undo", "Undo", () => setDecision(card, null));
  accept.disabled = !card.proposed;
  const actionLabel = createElement("b");
  const boxInput = createElement("input", { placeholder: "left, top, width, height", ariaLabel: "Redraw as numbers" });
  boxInput.onchange = () => {
    const box = boxInput.value.trim().split(/[\s,;]+/).map(Number);
    boxInput.setCustomValidity(hasArea(box) ? "" : "Enter left, top, width and height, with width and height above 0.");
    if (boxInput.reportValidity()) setDecision(card, "redraw", box);
  };
  const originalText = card.original ? `Old box: ${card.original.join(", ")}.` : "No old box.";
  const description = ` (severity ${card.severity.toFixed(2)}). ${card.reason} ${originalText} ${describeState(card)}`;
  const article = createElement(
    "article",
    { className: "card", tabIndex: 0 },
    createElement("h2", {}, createElement("bdi", {}, card.sequence), ` · frame ${card.frame}`),
    createElement("p", {}, createElement("b", {}, card.issue), description),
    createElement("p", { className: "warning", hidden: !card.image_error }, card.image_error ?? ""),
    createElement("div", { className: "panels" }, ...card.panels.map((panel) => buildPanel(panel, card, outlines))),
    createElement("div", { className: "actions" }, accept, reject, boxInput, undo, actionLabel),
  );
  article.onkeydown = (event) => {
    if (event.target === boxInput || event.ctrlKey || event.metaKey || event.altKey) return;
    const button = { a: accept, r: reject, u: undo }[event.key];
    if (button?.disabled) return;
    button?.click();
    moveFocus(card, { a: 1, r: 1, j: 1, k: -1 }[event.key] ?? NaN);
  };
  const view = {
    article,
    renderDecision() {
      const decision = getDecision(card);
      article.dataset.action = decision?.action ?? "";
      actionLabel.textContent = ACTION_LABELS[decision?.action] ?? "";
      boxInput.value = decision?.box?.join(", ") ?? "";
      boxInput.setCustomValidity("");
      undo.disabled = !decision;
      for (const outline of outlines) setBounds(outline, decision?.box);
    },
  };
  views.set(card, view);
  view.renderDecision();
  return article;
}

document.querySelector("#save").onclick = () => {
  const href = URL.createObjectURL(new Blob([serializeDecisions(), "\n"], { type: "application/json" }));
  createElement("a", { href, download: "decisions.json" }).click();
};

document.querySelector("#load").onchange = async ({ target }) => {
  const [file] = target.files;
  try {
    mergeDecisions(JSON.parse(await file.text()));
    showWarning("");
    persistDecisions();
  } catch (error) {
    showWarning(`${file.name} was not added: ${error.message}`);
  }
  target.value = "";
};

try {
  mergeDecisions(JSON.parse(localStorage.getItem(storageKey)));
} catch {
  mergeDecisions(storedDecisions); // localStorage is empty, or unavailable for file: URLs.
}
document.querySelector("#cards").after(pager.controls);
pager.setItems(cards);
renderDecisions();
