// Sorts and filters the tables, and draws each one's charts when it comes into view.
"use strict";

// Okabe and Ito's colours and two of Tol's, which stay distinct under colour blindness.
const COLOURS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#332288", "#882255"];
const GREY = "#5d6778";
const COSTS = {
  flops: { choice: "FLOPs", axis: "FLOPs (G)", sign: 1 },
  parameters: { choice: "Parameters", axis: "Parameters (M)", sign: 1 },
  speed: { choice: "Speed", axis: "Training images a second", sign: -1 },
};
const MOST_NAMED = 10; // rows that a legend has room for
const BAR_PIXELS = 18;

// Plotly reads its labels as a kind of HTML.
const asText = (text) => text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
const family = (name) => name.split("-")[0];

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

// Gives each name a colour of its own, the same in every table, until the colours run out.
function palette() {
  const given = new Map();
  return (name) => given.get(name) ?? given.set(name, COLOURS[given.size % COLOURS.length]).get(name);
}
const [measuredColour, quotedColour] = [palette(), palette()];

function plot(target, traces, x, y, layout = {}) {
  const axis = { gridcolor: "#edf0f4", linecolor: "#9aa3b2", showline: true, zeroline: false, automargin: true };
  const titled = (settings) => ({ ...axis, ...settings, title: { text: settings.title, standoff: 8 } });
  const font = { family: getComputedStyle(document.body).fontFamily, size: 12, color: "#1c2330" };
  const legend = { orientation: "h", x: 0, y: 0, yref: "container", yanchor: "bottom", font: { size: 11 } };
  legend.traceorder = "normal"; // groups would stack in one column
  const margin = { l: 52, r: 12, t: 26, b: 44 };
  Plotly.react(
    target,
    traces,
    { font, legend, showlegend: true, margin, xaxis: titled(x), yaxis: titled(y), ...layout },
    {
      responsive: true,
      displaylogo: false,
      modeBarButtons: [["resetScale2d", "toImage"]],
      toImageButtonOptions: { format: "svg", filename: "leaderboard" },
    },
  );
}

// Adds a figure to the section, and returns the function that draws it.
function figure(section, title, controls, draw, className) {
  const target = element("div", { className: "plot" });
  const caption = element("figcaption", {}, element("b", {}, title), ...controls);
  section.querySelector(".charts").append(element("figure", { className }, caption, target));
  caption.addEventListener("change", () => draw(target));
  return () => draw(target);
}

function choices(labels) {
  const group = element("span", { className: "choices" });
  const choose = (value) => {
    group.value = value;
    for (const button of group.children) button.ariaPressed = button.value === value;
    group.dispatchEvent(new Event("change", { bubbles: true }));
  };
  group.append(...labels.map(([value, text]) => element("button", { value, onclick: () => choose(value) }, text)));
  choose(labels[0][0]);
  return group;
}

// The points that no other beats in score at the same cost or less.
function paretoFront(points, cost) {
  const { sign } = COSTS[cost];
  const cheapestFirst = [...points].sort((a, b) => sign * (a.costs[cost] - b.costs[cost]) || b.score - a.score);
  let best = -Infinity;
  return cheapestFirst.filter((point) => point.score > best && ((best = point.score), true));
}

function markers(points, cost, settings) {
  return {
    x: points.map((point) => point.costs[cost]),
    y: points.map((point) => point.score),
    hovertext: points.map((point) => `${asText(point.name)}: ${point.score.toFixed(2)}<br>${asText(point.about)}`),
    hoverinfo: "text",
    mode: "markers",
    cliponaxis: false,
    ...settings,
  };
}

function quotedMarkers(points, cost, name, color) {
  return markers(points, cost, { name, marker: { symbol: "diamond-open", size: 9, color, line: { width: 1.6 } } });
}

function measuredTraces(points, cost) {
  const front = paretoFront(points, cost);
  const dots = (some, settings) =>
    markers(some, cost, {
      marker: { size: 11, color: some.map((point) => point.colour), line: { color: "#fff", width: 1 } },
      error_y: { array: some.map((point) => point.spread ?? 0), color: GREY, thickness: 1, width: 0 },
      ...settings,
    });
  const text = points.map((point) => (front.includes(point) ? asText(point.name) : ""));
  const measured =
    points.length <= MOST_NAMED
      ? points.map((point) => dots([point], { name: asText(point.name) }))
      : [dots(points, { mode: "markers+text", text, textposition: "top center", showlegend: false })];
  const quoted = points.filter((point) => point.quoted?.costs[cost]);
  // The front's last step runs on to the dearest row.
  const { sign } = COSTS[cost];
  const dearest = sign * Math.max(...points.map((point) => sign * point.costs[cost]));
  const end = front.slice(-1).filter((best) => best.costs[cost] !== dearest);
  const steps = [...front, ...end.map((best) => ({ ...best, costs: { [cost]: dearest } }))];
  const line = { shape: "hv", dash: "dot", width: 1.5, color: GREY };
  return [
    markers(steps, cost, { name: "Pareto front", mode: "lines", hoverinfo: "skip", line, legendrank: 2000 }),
    ...measured,
    quotedMarkers(quoted.map((point) => point.quoted), cost, "Quoted", quoted.map((point) => point.colour)),
  ];
}

function costFigure(section, data, shown) {
  const known = (cost) => (point) => point.costs[cost] && point.score !== null;
  const costs = Object.keys(COSTS).filter((cost) => data.points.filter(known(cost)).length > (data.quoted ? 2 : 0));
  if (!costs.length) return null;
  const choice = choices(costs.map((cost) => [cost, COSTS[cost].choice]));
  const draw = (target) => {
    const cost = choice.value;
    const points = shown().filter(known(cost));
    const families = [...new Set(points.map((point) => family(point.name)))];
    const ofFamily = (name) => points.filter((point) => family(point.name) === name);
    const traces = data.quoted
      ? families.map((name) => quotedMarkers(ofFamily(name), cost, name, ofFamily(name)[0].colour))
      : measuredTraces(points, cost);
    plot(target, traces, { title: COSTS[cost].axis, rangemode: "nonnegative" }, { title: data.label });
  };
  return figure(section, "Score against cost", [choice], draw, "cost");
}

function curveFigure(section, data, shown) {
  const labels = [["loss", "Training loss"], [data.metric, data.label]];
  const known = labels.filter(([name]) => data.points.some((point) => point.curves?.[name]));
  if (!known.length) return null;
  const choice = choices(known);
  const draw = (target) => {
    const name = choice.value;
    const points = shown().filter((point) => point.curves[name]);
    const traces = points.slice(0, MOST_NAMED).flatMap((point) => {
      const { steps, mean, low, high } = point.curves[name];
      const mode = steps.length < 30 ? "lines+markers" : "lines";
      const hovertext = steps.map((step, at) => `${asText(point.name)}<br>${mean[at].toFixed(3)} at step ${step}`);
      const shared = { name: asText(point.name), legendgroup: point.name, line: { color: point.colour, width: 1.8 } };
      const line = { ...shared, x: steps, y: mean, mode, hovertext, hoverinfo: "text" };
      if (!low) return [line];
      const outline = { x: [...steps, ...[...steps].reverse()], y: [...high, ...[...low].reverse()] };
      const fill = { mode: "none", fill: "toself", fillcolor: `${point.colour}26` };
      return [{ ...shared, ...outline, ...fill, hoverinfo: "skip", showlegend: false }, line];
    });
    const cut = points.length > MOST_NAMED ? ` (the best ${MOST_NAMED} rows; filter for others)` : "";
    const title = known.find(([value]) => value === name)[1];
    plot(target, traces, { title: `Step${cut}`, rangemode: "tozero" }, { title });
  };
  return figure(section, "Learning curves", [choice], draw, "curves");
}

function classFigure(section, data) {
  const points = data.points.filter((point) => point.classes?.some((score) => score !== null));
  if (points.length < 2) return null;
  const [first, second] = ["First row", "Second row"].map((ariaLabel, chosen) => {
    const options = points.map((point, at) => element("option", { selected: at === chosen }, point.name));
    return element("select", { ariaLabel }, ...options);
  });
  const draw = (target) => {
    const [a, b] = [points[first.selectedIndex], points[second.selectedIndex]];
    const gaps = data.classes
      .map((name, at) => ({ name: asText(name), a: a.classes[at], b: b.classes[at] }))
      .filter((one) => one.a !== null && one.b !== null)
      .sort((one, other) => other.a - other.b - (one.a - one.b));
    const room = Math.floor((target.clientWidth - 80) / BAR_PIXELS / 2);
    const hidden = gaps.splice(room, Math.max(0, gaps.length - 2 * room)).length;
    const bars = {
      type: "bar",
      x: gaps.map((one) => one.name),
      y: gaps.map((one) => one.a - one.b),
      width: Math.min(0.8, 0.06 * gaps.length),
      hovertext: gaps.map((one) => `${one.name}: ${one.a.toFixed(2)} against ${one.b.toFixed(2)}`),
      hoverinfo: "text",
      marker: { color: gaps.map((one) => (one.a >= one.b ? a : b).colour) },
    };
    const title = `Difference in ${data.label.replace("mIoU", "IoU")}`;
    const classes = { type: "category", title: hidden ? `The two ends; ${hidden} classes lie between` : "" };
    plot(target, [bars], classes, { title, zeroline: true, zerolinecolor: GREY }, { showlegend: false });
  };
  return figure(section, "By class", [first, "minus", second], draw, "classes wide");
}

function makeSortable(table) {
  const headers = [...table.tHead.rows[0].cells];
  headers.forEach((header, column) => {
    header.onclick = () => {
      const numeric = header.classList.contains("number");
      const largestFirst = numeric && !/rank/i.test(header.dataset.name);
      const descending = header.ariaSort ? header.ariaSort === "ascending" : largestFirst;
      for (const other of headers) other.ariaSort = null;
      header.ariaSort = descending ? "descending" : "ascending";
      const key = (row) => (numeric ? Number(row.cells[column].dataset.value) : row.cells[column].textContent);
      const order = (a, b) => (numeric ? a - b : a.localeCompare(b, "en", { numeric: true }));
      const isBlank = (row) => Number.isNaN(key(row));
      const rows = [...table.tBodies[0].rows];
      rows.sort((a, b) => isBlank(a) - isBlank(b) || (descending ? -1 : 1) * order(key(a), key(b)) || 0);
      table.tBodies[0].append(...rows);
    };
  });
}

function setUp(section, data) {
  const table = section.querySelector("table");
  const rows = [...table.tBodies[0].rows]; // in the order of data.points, however the table is sorted later
  const title = section.querySelector("h2").textContent;
  const namesIn = (row) => [...row.querySelectorAll("td:not(.number)")].map((cell) => cell.textContent);
  const texts = rows.map((row) => [title, ...namesIn(row)].join(" ").toLowerCase());
  const backbone = table.querySelector('th[data-name="Backbone"]').cellIndex;
  makeSortable(table);
  data?.points.forEach((point, at) => {
    point.colour = data.quoted ? quotedColour(family(point.name)) : measuredColour(point.name);
    const swatch = element("span", { className: "swatch" });
    swatch.style.background = point.colour;
    rows[at].cells[backbone].prepend(swatch);
  });

  const shown = () => data.points.filter((_, at) => !rows[at].hidden);
  const figures = data ? [costFigure, curveFigure, classFigure].map((make) => make(section, data, shown)) : [];
  let stale = true;
  const observer = new IntersectionObserver(
    (entries) => {
      if (!(stale && entries.at(-1).isIntersecting)) return;
      stale = false;
      for (const draw of figures) draw?.();
    },
    { rootMargin: "400px" },
  );
  observer.observe(section);

  return (words) => {
    rows.forEach((row, at) => (row.hidden = !words.every((word) => texts[at].includes(word))));
    section.hidden = document.querySelector(`a[href="#${section.id}"]`).hidden = rows.every((row) => row.hidden);
    stale = true;
    observer.unobserve(section);
    observer.observe(section); // which reports again whether it is in view
    return !section.hidden;
  };
}

const charts = JSON.parse(document.getElementById("data").textContent);
const filters = [...document.querySelectorAll("section")].map((section, at) => setUp(section, charts[at]));
document.getElementById("filter").oninput = (event) => {
  const words = event.target.value.toLowerCase().split(/\s+/);
  document.getElementById("no-match").hidden = filters.map((filter) => filter(words)).includes(true);
};
