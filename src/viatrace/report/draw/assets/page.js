// Starts the page's tables and figures, and joins each table to a map.
"use strict";
const figures = [...document.querySelectorAll(".panels")].map((panels) => new Figure(panels.parentElement));

(async () => {
  function markCurrentSection() {
    const sections = [...document.querySelectorAll("section")];
    const current = sections.findLast((s) => s.getBoundingClientRect().top < innerHeight / 3) ?? sections[0];
    for (const link of document.querySelectorAll("nav a")) {
      link.ariaCurrent = link.hash === `#${current?.id}` ? "true" : null;
    }
  }

  function fitNotebookFrame() {
    const frame = window.frameElement;
    if (frame?.srcdoc) {
      new ResizeObserver(() => frame.style.height = `${document.body.offsetHeight}px`).observe(document.body);
    }
  }

  // A table's own map, or else the one in its chapter that draws the most.
  function mapOf(element) {
    const maps = figures.filter(({data, element: other}) =>
      data.origin && other.closest("article") === element.closest("article"));
    const size = ({data}) => data.columns.reduce((most, column) => Math.max(most, column.size), 0);
    return maps.find((map) => map.element.contains(element)) ?? maps.sort((a, b) => size(b) - size(a))[0];
  }

  const tables = [...document.querySelectorAll(".listing")].map((element) => new Table(element));
  for (const table of tables) {
    const map = mapOf(table.element);
    if (map) table.addPins((place, words) => map.explorer.go(place, words, map.element.contains(table.element)));
  }
  addEventListener("scroll", markCurrentSection, {passive: true});
  markCurrentSection();
  fitNotebookFrame();

  addEventListener("beforeprint", () => {
    for (const figure of figures) figure.addPictures();
    for (const table of tables) if (table.body.rows.length < Table.WHOLE_ROWS) table.grow();
  });
  let resizing;
  addEventListener("resize", () => {
    clearTimeout(resizing);
    resizing = setTimeout(() => {
      for (const figure of figures) {
        if (figure.charts && figure.width !== figure.element.clientWidth) figure.show();
      }
    }, 200);
  });
  const distance = ({element}) => Math.abs(element.getBoundingClientRect().top);
  for (const waiting = [...figures]; waiting.length;) {
    await waiting.sort((a, b) => distance(a) - distance(b)).shift().show();
    await new Promise((resolve) => setTimeout(resolve)); // lets the reader scroll meanwhile
  }
  document.body.dataset.ready = "true";
})();
