// Memory and stops over time, for one process.
const MARGIN = {left: 70, right: 28, top: 10, bottom: 22};
const MEMORY = ['live', 'lost', 'parked', 'resident'].map(name =>
  ({name, value: point => point[`${name}_bytes`], shown: true}));

// Round values from 0 to `most` or just past it, with their labels.
function ticks(most, units, wanted) {
  const unit = unitFor(most, units);
  const rough = Math.max(most, wanted) / unit[1] / wanted;
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = [1, 2, 5, 10].find(factor => factor * power >= rough) * power * unit[1];
  return Array.from({length: Math.max(1, Math.ceil(most / step)) + 1},
    (_, index) => ({value: index * step, label: index ? inUnit(index * step, unit) : '0'}));
}

// `marks` draws the data, given the two scales.
function plot({container, history, series, units, height, marks, title}) {
  const width = container.clientWidth;
  const bottom = height - MARGIN.bottom;
  const end = Math.max(1, largest(history, point => point.uptime_ns));
  const levels = ticks(largest(series, one => largest(history, one.value)), units, height / 50);
  const x = time => MARGIN.left + (width - MARGIN.left - MARGIN.right) * time / end;
  const y = value => bottom - (bottom - MARGIN.top) * value / levels.at(-1).value;
  const cursor = svg('line', {class: 'cursor', y1: MARGIN.top, y2: bottom, visibility: 'hidden'});

  function onmousemove(event) {
    const left = event.clientX - container.getBoundingClientRect().left;
    const distance = point => Math.abs(x(point.uptime_ns) - left);
    const point = history.reduce((a, b) => distance(b) < distance(a) ? b : a);
    fill(cursor, {x1: x(point.uptime_ns), x2: x(point.uptime_ns), visibility: 'visible'}, []);
    const values = series.map(({name, value}) =>
      `${name}: ${inUnit(value(point), unitFor(value(point), units))}`);
    showTip(event, [`after ${duration(point.uptime_ns)}`, ...values].join('\n'));
  }
  function onmouseleave() {
    cursor.setAttribute('visibility', 'hidden');
    hideTip();
  }
  return svg('svg', {width, height, role: 'img', 'aria-label': title, onmousemove, onmouseleave},
    ...levels.flatMap(({value, label}) => [
      svg('line', {x1: x(0), x2: x(end), y1: y(value), y2: y(value)}),
      svg('text', {x: x(0) - 8, y: y(value) + 4, 'text-anchor': 'end'}, label)]),
    ...ticks(end, TIMES, width / 110).filter(({value}) => value <= end).map(({value, label}) =>
      svg('text', {x: x(value), y: height - 5, 'text-anchor': 'middle'}, label)),
    cursor, ...marks(x, y));
}

function drawMemory(history) {
  const container = byId('memory-plot');
  const series = MEMORY.filter(one => one.shown);
  const marks = (x, y) => series.flatMap(({name, value}) => [
    svg('polyline', {
      class: `series ${name}`,
      points: history.map(point => `${x(point.uptime_ns)},${y(value(point))}`).join(' '),
    }),
    svg('circle',
      {class: name, r: 3, cx: x(history.at(-1).uptime_ns), cy: y(value(history.at(-1)))}),
  ]);
  const legend = MEMORY.map(one => html('button', {
    class: one.name, 'aria-pressed': one.shown, title: 'Show or hide',
    onclick() {
      one.shown = !one.shown;
      drawMemory(history);
    },
  }, one.name));
  container.replaceChildren(html('div', {class: 'legend'}, ...legend),
    plot({container, history, series, units: SIZES, height: 260, marks, title: 'Memory'}));
}

function drawStops(history) {
  const container = byId('pause-plot');
  const series = [{name: 'longest stop', value: point => point.longest_stop_ns}];
  const marks = (x, y) => [svg('path', {
    class: 'series',
    d: history.map(point => `M${x(point.uptime_ns)},${y(0)}V${y(point.longest_stop_ns)}`).join(''),
  })];
  container.replaceChildren(
    plot({container, history, series, units: TIMES, height: 130, marks, title: 'Stops'}));
}

function drawPlots() {
  const {history} = report.processes[byId('process').selectedIndex];
  if (history.length) {
    drawMemory(history);
    drawStops(history);
  } else {
    for (const id of ['memory-plot', 'pause-plot']) {
      byId(id).replaceChildren(html('p', {class: 'muted'}, 'No cycle had run.'));
    }
  }
}

