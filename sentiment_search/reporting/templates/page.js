for (const table of document.querySelectorAll(".sortable")) {
  const headers = [...table.tHead.rows[0].cells];
  headers.forEach((header, columnIndex) => header.addEventListener("click", () => {
    const sign = header.ariaSort === "ascending" ? -1 : 1;
    headers.forEach((other) => { other.ariaSort = null; });
    header.ariaSort = sign > 0 ? "ascending" : "descending";
    const rows = [...table.tBodies[0].rows].map((row) => {
      const text = row.cells[columnIndex].textContent;
      return { row, text, number: Number(text.replace(/[,%]/g, "")) };
    });
    // Empty cells sort last in both directions.
    rows.sort((a, b) => !a.text - !b.text || sign * (a.number - b.number || a.text.localeCompare(b.text)));
    table.tBodies[0].append(...rows.map(({ row }) => row));
  }));
}

// MLflow shows this page in a sandboxed iframe, which may neither follow a link nor open a window.
if (window.top !== window) {
  for (const link of document.querySelectorAll("nav a")) {
    link.addEventListener("click", (event) => {
      event.preventDefault();
      document.querySelector(link.getAttribute("href")).scrollIntoView();
    });
  }
  for (const link of document.querySelectorAll("a.run")) link.replaceWith(link.textContent);
  document.querySelector(".run-hint").remove();
}
