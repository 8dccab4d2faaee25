// Sorting and filtering. The rows are plain HTML, so they can be read where scripts are blocked.
for (const box of document.querySelectorAll(".browser")) {
  const body = box.querySelector("tbody");
  const headers = [...box.querySelectorAll("thead th")];
  const search = box.querySelector("input");
  const choice = box.querySelector("select");
  const plain = (text) => text.toLowerCase().replaceAll("\u2212", "-").replaceAll(",", "");
  const collator = new Intl.Collator("en", { numeric: true });
  const rows = [...body.rows];
  const texts = rows.map((row) => plain([...row.cells].map((cell) => cell.textContent).join(" ")));

  const filter = () => {
    const words = plain(search.value).split(/\s+/);
    const tag = choice?.value;
    rows.forEach((row, i) => {
      const chosen = !tag || row.dataset.tags.split(" ").includes(tag);
      row.hidden = !(chosen && words.every((word) => texts[i].includes(word)));
    });
    const [shown, all] = [rows.filter((row) => !row.hidden), rows].map((r) => r.length.toLocaleString("en"));
    box.querySelector("output").textContent = `${shown} of ${all} rows`;
  };

  const sort = (header, column) => {
    const sign = header.getAttribute("aria-sort") === "ascending" ? -1 : 1;
    const compare = header.classList.contains("text") ? collator.compare : (a, b) => a - b;
    const keyed = rows.map((row) => [row.cells[column].dataset.v ?? row.cells[column].textContent, row]);
    // Empty cells go last either way.
    keyed.sort(([a], [b]) => (a === "" || b === "" ? (a === "") - (b === "") : sign * compare(a, b)));
    body.replaceChildren(...keyed.map(([, row]) => row));
    headers.forEach((other) => other.removeAttribute("aria-sort"));
    header.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
  };

  headers.forEach((header, column) => header.addEventListener("click", () => sort(header, column)));
  search.addEventListener("input", filter);
  choice?.addEventListener("change", filter);
  box.querySelector(".controls").hidden = rows.length < 2;
  filter();
}
