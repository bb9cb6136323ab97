// The heading, the short sections, and the first drawing.
function drawHeading() {
  const {processes} = report;
  const [first] = processes;
  const total = name => sum(processes, process => process.totals[name]);
  const names = [...new Set(processes.map(process => baseName(process.executable)))].join(', ');
  const interval = largest(processes, process => process.sample_interval);
  document.title = `${names}: gleaner report`;
  byId('title').textContent = names;
  byId('subtitle').textContent = [
    processes.length > 1
      ? `${count(processes.length)} processes`
      : `${first.executable}, pid ${first.pid}, ${first.final ? 'exited after' : 'up'} ` +
        duration(first.uptime_ns),
    `mode ${[...new Set(processes.map(process => process.mode))].join(' and ')}`,
    plural(total('cycles'), 'cycle'),
  ].join(', ') + '. ' +
    'Sites count the bytes asked for' +
    (interval > 1 ? `, estimated from one call stack per ${bytes(interval)}.` : '.');

  const stop = largest(processes, ({history}) => largest(history, point => point.longest_stop_ns));
  const figures = [
    ['Lost', bytes(total('lost_bytes')), 'lost'],
    total('reclaimed_bytes') > total('parked_bytes')
      ? ['Reclaimed', bytes(total('reclaimed_bytes')), 'parked']
      : ['Parked', bytes(total('parked_bytes')), 'parked'],
    ['Live', bytes(total('live_bytes')), 'live'],
    ['Resident', bytes(total('resident_bytes')), 'resident'],
    ['Longest stop', stop ? duration(stop) : 'none', ''],
  ];
  byId('figures').append(...figures.map(([name, value, colour]) =>
    html('div', {}, html('dt', {}, name), html('dd', {class: colour}, value))));
}

function drawList(id, items, draw) {
  byId(id).hidden = !items.length;
  byId(id).append(draw(items));
}

drawHeading();
drawList('misuse', report.misuse, entries => table(['Kind', 'Times', 'Block', 'Call stack'],
  entries.map((entry, index) => [entry.kind.replaceAll('-', ' '), count(entry.count),
    sizeIfAny(entry.size), stackView(entry.frames, index === 0)])));
drawList('suppressions', report.suppressions, rules => table(['Lost', 'Grown', 'Pattern'],
  rules.map(rule => [bytes(rule.lost_bytes), bytes(rule.grown_bytes), `leak:${rule.pattern}`])));
drawList('notes', report.notes, notes =>
  html('ul', {}, ...notes.map(note => html('li', {}, note))));

byId('process').append(...report.processes.map(({executable, pid, totals}) =>
  html('option', {}, `${baseName(executable)}, pid ${pid}: ${bytes(totals.lost_bytes)} lost`)));
byId('process').hidden = report.processes.length < 2;
byId('process').onchange = drawPlots;
drawStacks(MEASURES.find(measure => report.sites.some(measure.weight)) ?? MEASURES[0]);
drawPlots();
addEventListener('resize', drawPlots);
