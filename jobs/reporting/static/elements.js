// DOM helpers for all pages. Strings become text nodes and attribute values, never markup.
"use strict";

function createElement(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

/** Pagination controls that call `renderPage` with at most `pageSize` items at a time. */
class Pager {
  constructor(pageSize, renderPage) {
    Object.assign(this, { pageSize, renderPage, items: [], start: 0 });
    const createButton = (text, offset) =>
      createElement("button", { onclick: () => this.showPageAt(this.start + offset) }, text);
    this.previousButton = createButton("Previous", -pageSize);
    this.nextButton = createButton("Next", pageSize);
    this.rangeLabel = createElement("span");
    this.controls = createElement("div", { className: "pager" }, this.previousButton, this.rangeLabel, this.nextButton);
  }

  setItems(items) {
    this.items = items;
    this.controls.hidden = items.length <= this.pageSize;
    this.showPageAt(0);
  }

  showPageAt(index) {
    this.start = index - (index % this.pageSize);
    const end = Math.min(this.start + this.pageSize, this.items.length);
    this.previousButton.disabled = this.start === 0;
    this.nextButton.disabled = end === this.items.length;
    this.rangeLabel.textContent = `${this.start + 1} to ${end} of ${this.items.length.toLocaleString("en")}`;
    this.renderPage(this.items.slice(this.start, end));
  }
}
