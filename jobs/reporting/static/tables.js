// Sorts, filters and paginates the tables that the page embeds as JSON.
"use strict";

const ROWS_PER_PAGE = 50;
const collator = new Intl.Collator("en", { numeric: true });

function compareCells(first, second) {
  const difference = parseFloat(first) - parseFloat(second); // Table I's cells are text that starts with a number.
  return difference || collator.compare(first, second);
}

function buildTable(section) {
  const data = JSON.parse(section.querySelector("script").textContent);
  const rows = data.rows.map((cells, index) => ({ cells, link: data.links[index] }));
  const columns = data.headings.map((_, column) => {
    const numbers = data.rows.map((cells) => cells[column]).filter((value) => typeof value === "number");
    const digitCount = numbers.every(Number.isInteger) ? 0 : 3;
    const format = new Intl.NumberFormat("en", { minimumFractionDigits: digitCount, maximumFractionDigits: digitCount });
    return { className: numbers.length ? "number" : "", format };
  });

  function buildCell(value, column, link) {
    const { className, format } = columns[column];
    const text = typeof value === "number" ? format.format(value) : (value ?? "–");
    return createElement("td", { className }, link && column === 0 ? createElement("a", { href: link }, text) : text);
  }

  const buildRow = ({ cells, link }) =>
    createElement("tr", {}, ...cells.map((value, column) => buildCell(value, column, link)));
  const body = createElement("tbody");
  const pager = new Pager(ROWS_PER_PAGE, (pageRows) => body.replaceChildren(...pageRows.map(buildRow)));
  const filter = createElement("input", { type: "search", placeholder: "Filter", ariaLabel: "Filter" });
  filter.oninput = renderRows;
  filter.hidden = rows.length <= 10;

  function renderRows() {
    const query = filter.value.toLowerCase();
    pager.setItems(rows.filter((row) => row.cells.some((cell) => String(cell ?? "").toLowerCase().includes(query))));
  }

  function sortByColumn(column) {
    const sign = headings[column].ariaSort === "ascending" ? -1 : 1;
    for (const heading of headings) heading.ariaSort = null;
    headings[column].ariaSort = sign > 0 ? "ascending" : "descending";
    rows.sort(({ cells: { [column]: first } }, { cells: { [column]: second } }) =>
      first === null || second === null ? (first === null) - (second === null) : sign * compareCells(first, second),
    );
    renderRows();
  }

  const headings = data.headings.map((text, column) => {
    const button = createElement("button", { onclick: () => sortByColumn(column) }, text);
    return createElement("th", { className: columns[column].className }, button);
  });
  const head = createElement("thead", {}, createElement("tr", {}, ...headings));
  section.append(filter, createElement("table", {}, head, body), pager.controls);
  renderRows();
}

document.querySelectorAll(".data-table").forEach(buildTable);
