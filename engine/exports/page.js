for (const head of document.querySelectorAll("th")) {
  head.addEventListener("click", () => {
    const numeric = head.classList.contains("number");
    const ascending = head.ariaSort ? head.ariaSort === "descending" : !numeric;
    for (const other of head.parentNode.children) other.removeAttribute("aria-sort");
    head.setAttribute("aria-sort", ascending ? "ascending" : "descending");
    const key = (row) => {
      const cell = row.cells[head.cellIndex];
      return numeric ? Number(cell.dataset.value ?? -Infinity) : cell.textContent;
    };
    const body = head.closest("table").tBodies[0];
    const rows = [...body.rows].sort((a, b) => ((key(a) > key(b)) - (key(a) < key(b))) * (ascending ? 1 : -1));
    for (const row of rows) body.append(row);
  });
}

document.querySelector("input").addEventListener("input", ({ target }) => {
  const wanted = target.value.toLowerCase();
  for (const row of document.querySelectorAll("section tbody tr")) {
    row.hidden = ![...row.querySelectorAll(".text")].some((cell) => cell.textContent.toLowerCase().includes(wanted));
  }
});
