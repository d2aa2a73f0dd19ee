const collator = new Intl.Collator(undefined, { numeric: true });

for (const table of document.querySelectorAll("table")) {
  const body = table.tBodies[0];
  const original = [...body.rows];
  for (const head of table.tHead.rows[0].cells) {
    head.addEventListener("click", () => {
      const numeric = head.classList.contains("number");
      const largestFirst = numeric && head.cellIndex > 0;  // the first column counts the rows
      const descending = head.ariaSort ? head.ariaSort === "ascending" : largestFirst;
      for (const other of head.parentNode.cells) other.removeAttribute("aria-sort");
      head.setAttribute("aria-sort", descending ? "descending" : "ascending");
      const compare = (a, b) => {
        const order = numeric ? a.dataset.value - b.dataset.value : collator.compare(a.textContent, b.textContent);
        return !a.textContent - !b.textContent || (descending ? -order : order) || 0;  // empty cells go last
      };
      const cells = original.map((row) => row.cells[head.cellIndex]);
      body.replaceChildren();
      for (const cell of cells.sort(compare)) body.append(cell.parentNode);
    });
  }
}

const steps = [...document.querySelectorAll("section tbody tr")].map((row) => {
  const texts = [...row.querySelectorAll(".text")].map((cell) => cell.textContent);
  return { row, text: texts.join(" ").toLowerCase() };
});

document.querySelector("input").addEventListener("input", ({ target }) => {
  const words = target.value.toLowerCase().split(/\s+/).filter(Boolean);
  for (const { row, text } of steps) row.hidden = !words.every((word) => text.includes(word));
  const shown = steps.filter(({ row }) => !row.hidden).length;
  document.querySelector("output").textContent = words.length ? `${shown} of ${steps.length} steps` : "";
});
