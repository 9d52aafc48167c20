// A map's streets: finding them by name, and where to write their names. All of it works from
// what is drawn and from the network's names, so a search can tell nothing more of the trips.
"use strict";
const Streets = (() => {
  const APART_M = 400; // stretches of one name that are further apart are different streets
  const NAMED_M_PER_PX = 2.5, LETTER_PX = 6, CELL_PX = 14, OFFERED = 12;
  const UNACCENTED = {ß: "ss", ø: "o", ł: "l", đ: "d", ı: "i", æ: "ae", œ: "oe", ς: "σ"};
  const named = (layers) => layers.filter(({columns}) => columns.Street);

  // Without case, accents or punctuation.
  const fold = (text) => text.normalize("NFKD").toLowerCase().replace(/\p{M}/gu, "")
    .replace(/[ßøłđıæœς]/g, (letter) => UNACCENTED[letter]).replace(/[\s\p{P}]+/gu, " ").trim();
  const squeeze = (text) => fold(text).replaceAll(" ", "");
  const alike = (one, other) => squeeze(one) === squeeze(other);

  // A function from what is typed to the names that have all its words, the closest first.
  // "A20" and "A 20" are one name.
  function index(names) {
    let spellings;
    return (typed) => {
      spellings ??= new Map(names.map((name) => [squeeze(name), name]));
      const words = fold(typed).split(" "), whole = words.join("");
      const rank = (key) => key.length + 1000 * !key.includes(whole);
      const found = [...spellings.keys()].filter((key) => whole && words.every((word) => key.includes(word)));
      return found.sort((a, b) => rank(a) - rank(b)).slice(0, OFFERED).map((key) => spellings.get(key));
    };
  }

  // The drawn steps [x0, y0, x1, y1] that have one of these names.
  function steps(layers, names) {
    const keys = new Set(names.map(squeeze)), wanted = new Map([[undefined, false]]), found = [];
    for (const layer of named(layers)) {
      layer.trace((x0, y0, x1, y1, row) => {
        const name = layer.columns.Street[row];
        if (!wanted.has(name)) wanted.set(name, keys.has(squeeze(name)));
        if (wanted.get(name)) found.push([x0, y0, x1, y1]);
      });
    }
    return found;
  }

  const ends = (own) => [0, 1].map((k) => own.reduce(
    ([low, high], step) => [Math.min(low, step[k], step[k + 2]), Math.max(high, step[k], step[k + 2])],
    [Infinity, -Infinity],
  ));

  // Steps in groups that lie apart, each with its `ends`.
  function apart(all) {
    let groups = [];
    for (const step of all) {
      const own = ends([step]), group = {steps: [step], ends: own};
      const near = ({ends: other}) => other.every(([low, high], k) => low - APART_M < own[k][1] && own[k][0] < high + APART_M);
      for (const other of groups.filter(near)) {
        other.steps.push(...group.steps.splice(0));
        group.steps = other.steps;
        group.ends = group.ends.map(([low, high], k) => [Math.min(low, other.ends[k][0]), Math.max(high, other.ends[k][1])]);
      }
      groups = [...groups.filter((other) => !near(other)), group];
    }
    return groups;
  }

  // Each {name, steps, ends, grey} of these names. Those of the very name typed come first; then
  // long streets near the middle of the map, before short or far ones.
  function places(layers, names, typed, middle) {
    const coloured = layers.filter(({mark}) => mark.kind !== "curve");
    const found = names.flatMap((name) => {
      const figured = steps(coloured, [name]);
      return apart(steps(layers, [name])).map((group) => {
        const metres = group.steps.reduce((sum, [x0, y0, x1, y1]) => sum + Math.hypot(x1 - x0, y1 - y0), 0);
        const away = Math.hypot(...group.ends.map(([low, high], k) => middle[k] - clamp(middle[k], low, high)));
        const grey = !figured.some((step) => group.ends.every(([low, high], k) => low <= step[k] && step[k] <= high));
        return {...group, name, grey, exact: alike(name, typed), weight: metres / (away + APART_M)};
      });
    });
    return found.sort((a, b) => b.exact - a.exact || b.weight - a.weight);
  }

  // Once a map is close enough, [x, y, angle, name] on each street's longest step, if there is room.
  function labels(layers, frame) {
    if (1 / frame.linear[0] > NAMED_M_PER_PX) return [];
    const longest = new Map(), taken = new Set();
    for (const layer of named(layers)) {
      layer.trace((x0, y0, x1, y1, row) => {
        const x = (x0 + x1) / 2, y = (y0 + y1) / 2, name = layer.columns.Street[row];
        if (!name || !frame.holds(...frame.pixel(x, y))) return;
        const length = Math.hypot(x1 - x0, y1 - y0);
        if (length > (longest.get(name)?.[0] ?? 0)) longest.set(name, [length, x, y, Math.atan((y1 - y0) / (x1 - x0)), name]);
      });
    }
    const hasRoom = ([x, y, angle, name]) => {
      const [px, py] = frame.pixel(x, y), cells = [], half = name.length * LETTER_PX / 2;
      for (let along = -half; along <= half; along += CELL_PX / 3) {
        for (const up of [4, 16]) {
          const at = [px + along * Math.cos(angle) - up * Math.sin(angle), py - along * Math.sin(angle) - up * Math.cos(angle)];
          if (!frame.holds(...at)) return false;
          cells.push(String(at.map((value) => Math.floor(value / CELL_PX))));
        }
      }
      return !cells.some((cell) => taken.has(cell)) && cells.every((cell) => taken.add(cell));
    };
    return [...longest.values()].sort(([a], [b]) => b - a).map((label) => label.slice(1)).filter(hasRoom);
  }

  return {alike, index, steps, places, labels};
})();
