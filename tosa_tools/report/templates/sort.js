"use strict";
const collator = new Intl.Collator(undefined, { numeric: true });

// Cells without a figure go last, in either direction.
function compare(a, b, sign) {
  if (!a.classList.contains("n")) return sign * collator.compare(a.textContent, b.textContent);
  const [x, y] = [a, b].map((cell) => Number(cell.dataset.key));
  return Number.isNaN(x) - Number.isNaN(y) || sign * ((x > y) - (x < y));
}

for (const heading of document.querySelectorAll("th")) {
  heading.addEventListener("click", () => {
    const body = heading.closest("table").tBodies[0];
    const sign = heading.getAttribute("aria-sort") === "ascending" ? -1 : 1;
    for (const other of heading.parentElement.cells) other.removeAttribute("aria-sort");
    heading.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
    const column = heading.cellIndex;
    const rows = [...body.rows].sort((a, b) => compare(a.cells[column], b.cells[column], sign));
    for (const row of rows) body.append(row);
  });
}
