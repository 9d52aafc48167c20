// What a figure of maps adds: the search, the filter by class, coordinates and going to a place.
"use strict";
class Explorer {
  static METRES_PER_DEGREE = 111_195; // as in plane.py
  static SMALLEST_VIEW_M = 500;
  static count = 0;

  constructor(figure) {
    this.figure = figure;
    this.origin = figure.data.origin;
    this.found = {steps: [], rings: []};
    this.said = make("p", {className: "found", role: "status"});
    figure.part("controls").after(this.said);
    const [classes, names] = ["Class", "Street"].map((name) => this.words(name));
    if (classes.length > 1) this.addFilter(classes.sort());
    if (names.length) this.addSearch(names, figure.data.undrawn ?? []);
  }

  // All the values of a column, in any view.
  words(wanted) {
    const {views, columns} = this.figure.data;
    const rows = views.flatMap(({panels}) => panels.flatMap(({marks}) => marks.flatMap((mark) => mark.rows)));
    const indices = new Set(rows.filter(([name]) => name === wanted).map(([, index]) => index));
    return [...new Set([...indices].flatMap((index) => columns[index].words ?? []))];
  }

  addFilter(classes) {
    const menu = make("select", {ariaLabel: "Class"}, new Option("All", ""), ...classes.map((name) => new Option(name, name)));
    menu.onchange = () => {
      this.figure.filter.roadClass = menu.value;
      this.figure.show();
    };
    this.figure.part("controls").append(make("label", {}, "Class", menu));
  }

  addSearch(drawn, undrawn) {
    const offers = make("datalist", {id: `streets-${++Explorer.count}`});
    const input = make("input", {type: "search", placeholder: "Find a street", ariaLabel: "Find a street", autocomplete: "off"});
    this.drawnLike = Streets.index(drawn);
    this.knownLike = Streets.index([...undrawn, ...drawn]);
    input.setAttribute("list", offers.id);
    input.oninput = (event) => {
      // A browser offers only the options that hold the very letters typed, in value or label.
      const typed = input.value, label = (name) => name.toLowerCase().includes(typed.toLowerCase()) ? "" : typed;
      offers.replaceChildren(...this.knownLike(typed).map((name) => new Option(label(name), name)));
      if (!typed) this.mark({}, "");
      else if ((event.inputType ?? "insertReplacementText") === "insertReplacementText") this.search(typed);
    };
    const onsubmit = (event) => {
      event.preventDefault();
      if (input.value) this.search(input.value);
    };
    this.figure.part("controls").append(make("form", {role: "search", onsubmit}, input, offers));
  }

  // Goes to the likeliest place that this view draws. Asked again, it goes to the next.
  async search(typed) {
    await this.figure.drawing;
    const {layers, viewport} = this.figure.charts[0], middle = viewport.home.map(([low, high]) => (low + high) / 2);
    const places = Streets.places(layers, this.drawnLike(typed), typed, middle), [known] = this.knownLike(typed);
    if (!places.length) return this.mark({}, "", this.whyNotShown(known));
    const turn = this.found.typed === typed ? (this.found.turn + 1) % places.length : 0, {name, steps, ends, grey} = places[turn];
    const [x, y] = steps[steps.length >> 1], at = this.origin ? `, at ${this.degrees(x, y)}` : "";
    const more = [
      grey && "This view has no figures for it.",
      places.length > 1 && `Place ${turn + 1} of ${places.length}: Enter goes to the next.`,
      !places[0].exact && Streets.alike(known, typed) && this.whyNotShown(known),
    ];
    this.mark({steps, typed, turn}, `${name}${at}.`, more.filter(Boolean).map((words) => ` ${words}`).join(""));
    this.frame(ends);
  }

  // `name` is the closest to what was typed, if the network has any like it.
  whyNotShown(name) {
    if (name) return `${name} is on the network, but this view does not draw it or have figures for it.`;
    if (this.figure.data.undrawn) return "No street of that name is on the network that these trips could use.";
    return "No street of that name is drawn on this map, which may not show the whole network.";
  }

  // A table's row: a point and bounds in degrees, and its words, among which may be its street.
  async go(place, words, own) {
    const [point, low, high] = [0, 2, 4].map((k) => this.metres(place[k], place[k + 1]));
    const {figure} = this, axes = ({panels: [{x, y}]}) => [x, y];
    const away = (view) => Math.hypot(...axes(view).map((axis, k) => (axis.low + axis.high) / 2 - point[k]));
    const holds = (view) => axes(view).every((axis, k) => axis.low <= point[k] && point[k] <= axis.high);
    const nearest = figure.data.views.reduce((best, view) => away(view) < away(best) ? view : best, figure.view);
    await (figure.charts && (nearest === figure.view || !own && holds(figure.view)) ? figure.drawing : figure.show(nearest));
    const inside = (step) => step.every((value, k) => low[k % 2] - 8 <= value && value <= high[k % 2] + 8);
    const steps = Streets.steps(figure.charts[0].layers, words).filter(inside);
    this.mark({steps, rings: [point]}, `${words[0] || "The row's place"}, at ${this.degrees(...point)}.`);
    this.frame([0, 1].map((k) => [low[k], high[k]]));
    figure.part("controls").scrollIntoView();
    figure.charts[0].holder.focus({preventScroll: true});
  }

  frame(ends) {
    const roomy = ends.map(([low, high]) => {
      const half = Math.max(0.65 * (high - low), Explorer.SMALLEST_VIEW_M / 2);
      return [(low + high) / 2 - half, (low + high) / 2 + half];
    });
    for (const viewport of this.figure.viewports.values()) viewport.show(viewport.square(roomy));
  }

  mark(found, words, more = "") {
    this.found = {steps: [], rings: [], ...found};
    this.said.replaceChildren(...[words && make("b", {}, words), more].filter(Boolean));
    this.annotate();
  }

  annotate() {
    const {steps, rings} = this.found;
    for (const chart of this.figure.charts ?? []) {
      chart.annotate?.({steps, rings, names: Streets.labels(chart.layers, chart.frame())});
    }
  }

  moved() {
    clearTimeout(this.waiting);
    this.waiting = setTimeout(() => this.figure.drawing.then(() => this.annotate()), 120);
  }

  metresPerDegree() {
    return [Math.cos(this.origin[1] * Math.PI / 180), 1].map((share) => share * Explorer.METRES_PER_DEGREE);
  }

  metres(...degrees) {
    return this.metresPerDegree().map((metres, k) => ((degrees[k] - this.origin[k] + 540) % 360 - 180) * metres);
  }

  // Latitude first, as web maps take it.
  degrees(...place) {
    const [lon, lat] = this.metresPerDegree().map((metres, k) => (this.origin[k] + place[k] / metres + 540) % 360 - 180);
    return `${lat.toFixed(5)}, ${lon.toFixed(5)}`;
  }
}
