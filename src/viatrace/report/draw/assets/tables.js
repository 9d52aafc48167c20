// A table that sorts, grows and exports. Rows past the first few wait in a <template>.
"use strict";
class Table {
  static PHONE = matchMedia("screen and (max-width: 640px)");
  static WHOLE_ROWS = 20; // as in figure.py; style.css prints so many

  // An apostrophe goes before text that a spreadsheet would run as a formula, or turn into a
  // number or a date. Whole numbers, clock times and ISO dates read the same either way.
  static guard(text) {
    const unchanged = /^(0|[1-9]\d{0,10}|\d\d:\d\d(:\d\d)?|\d{4}-\d\d-\d\d( \d\d:\d\d(:\d\d)?)?)$/;
    const formula = /^\s*[=+\-@'＝＋－＠]/, figures = /^(?=.*\d)[\d\s.,:\/%$()+\-e]+$/i;
    const word = /^(true|false|[\d \-]*(jan|feb|mar|apr|may|jun|jul|aug|sept?|oct|nov|dec)[ \-]?\d+)$/i;
    const changed = [formula, figures, word].some((pattern) => pattern.test(text));
    return changed && !unchanged.test(text) ? `'${text}` : text;
  }

  constructor(element) {
    this.element = element;
    this.box = element.querySelector(".table");
    this.headings = [...element.querySelectorAll("th")];
    this.body = element.querySelector("tbody");
    this.rows = [...this.body.rows, ...element.querySelector("template")?.content.children ?? []];
    this.page = this.body.rows.length;
    this.more = button("More rows", "Show more rows", () => this.grow());
    this.said = make("span", {role: "status"});
    element.querySelector(".more").append(make(
      "span", {className: "buttons"}, this.said, this.more,
      button("Copy", "Copy the table", () => this.copy()),
      button("Save CSV", "Save the table as CSV", () => this.save()),
    ));
    for (const heading of this.headings) heading.onclick = () => this.sortBy(heading);
    this.box.onscroll = () => {
      const {scrollTop, scrollHeight, clientHeight} = this.box;
      if (scrollTop && scrollTop + 2 * clientHeight > scrollHeight) this.grow();
    };
    new ResizeObserver(() => requestAnimationFrame(() => this.fit())).observe(element);
    this.rewind();
  }

  // On a phone a box that scrolls would trap the finger, so there a table starts short.
  pageRows() { return Table.PHONE.matches && this.rows.length > Table.WHOLE_ROWS ? 10 : this.page; }

  rewind() {
    this.body.replaceChildren();
    this.grow();
    this.box.scrollTop = 0;
  }

  grow() {
    const shown = this.body.rows.length;
    this.body.append(...this.rows.slice(shown, shown + this.pageRows()));
    this.more.hidden = this.body.rows.length === this.rows.length;
  }

  // Where the columns cannot stand side by side on a phone, each row becomes a card.
  fit() {
    if (this.width === this.element.clientWidth) return;
    this.width = this.element.clientWidth;
    this.box.classList.remove("cards");
    if (!Table.PHONE.matches || this.box.scrollWidth <= this.box.clientWidth) return;
    for (const cell of this.rows.flatMap((row) => [...row.cells])) {
      cell.dataset.heading = this.headings[cell.cellIndex].textContent;
    }
    this.box.classList.add("cards");
  }

  sortBy(heading) {
    const numeric = heading.classList.contains("number");
    const rising = heading.ariaSort ? heading.ariaSort === "descending" : !numeric;
    for (const other of this.headings) other.ariaSort = null;
    heading.ariaSort = rising ? "ascending" : "descending";
    const compare = numeric ? (a, b) => a - b : new Intl.Collator(undefined, {numeric: true}).compare;
    const keyed = this.rows.map((row) => {
      const cell = row.cells[heading.cellIndex];
      return [cell.dataset.value ?? cell.textContent, row];
    });
    keyed.sort(([a], [b]) => !a || !b ? !a - !b : compare(a, b) * (rising ? 1 : -1)); // blanks last
    this.rows = keyed.map(([, row]) => row);
    this.rewind();
  }

  // Gives each row that has a place a pin, which calls `go` with that place and the row's words.
  addPins(go) {
    for (const row of this.rows.filter((each) => each.dataset.place)) {
      const words = [...row.cells].filter(({dataset}) => !dataset.value).map((cell) => cell.textContent).filter(Boolean);
      const pin = button("", `Show ${words[0] || "this row"} on the map`, () =>
        go(row.dataset.place.split(" ").map(Number), words));
      row.cells[0].prepend(Object.assign(pin, {className: "pin"}));
    }
  }

  // Every row, in the order shown.
  text(separator) {
    const field = (cell) => {
      const text = cell.dataset.value ?? Table.guard(cell.textContent);
      return /[",;\t\r\n]/.test(text) ? `"${text.replaceAll('"', '""')}"` : text;
    };
    const lines = [this.headings, ...this.rows.map((row) => [...row.cells])];
    return lines.map((cells) => `${cells.map(field).join(separator)}\r\n`).join("");
  }

  save() {
    const title = this.element.querySelector("h4") ?? this.element.parentElement.querySelector("h3");
    // Without the byte order mark, Excel reads UTF-8 in the computer's own code page.
    download(new Blob(["\ufeff", this.text(",")], {type: "text/csv"}), [title.textContent], "csv");
  }

  // Tabs, as spreadsheets paste by them. navigator.clipboard is missing on plain HTTP and in frames.
  copy() {
    const fill = (event) => {
      event.clipboardData.setData("text/plain", this.text("\t"));
      event.preventDefault();
    };
    document.addEventListener("copy", fill);
    this.said.textContent = document.execCommand("copy") ? "Copied." : "The browser would not copy.";
    document.removeEventListener("copy", fill);
    setTimeout(() => this.said.textContent = "", 3000);
  }
}
