// The same parsing and the same average as `predict`. A test in a browser holds the two equal.
const model = JSON.parse(document.getElementById("model").textContent);
const DeviationArray = model.dtype === "<f8" ? Float64Array : Float32Array;
const deviations = new DeviationArray(Uint8Array.from(atob(model.deviations), letter => letter.charCodeAt(0)).buffer);
const form = document.getElementById("calculator");
const fields = form.querySelectorAll("input, select");
const output = form.querySelector("output");

const MILLISECONDS_PER_DAY = 86400000;
const toDate = days => new Date(days * MILLISECONDS_PER_DAY);
const OPERATIONS = {
  "+": (a, b) => a + b,
  "-": (a, b) => a - b,
  "*": (a, b) => a * b,
  "/": (a, b) => a / b,
  "**": (a, b) => a ** b,
  negative: a => -a,
  log: Math.log,
  log1p: Math.log1p,
  sqrt: Math.sqrt,
  year: days => toDate(days).getUTCFullYear(),
  month: days => toDate(days).getUTCMonth() + 1,
  weekday: days => (toDate(days).getUTCDay() + 6) % 7,
};

class InputError extends Error {}

function parseCandidates(text) {
  let digits = text.replace(/[$€£¥₹%]/g, "").trim().replace(/(\d)[\s'’](?=\d{3}(?!\d))/g, "$1").replace(/−/g, "-");
  digits = digits.replace(/^\(\s*(.*?)\s*\)$/, "-$1");
  const candidates = {};
  for (const [mark, separator] of [[".", ","], [",", "."]]) {
    const grouped = `[1-9]\\d{0,2}([${separator}]\\d{3})+|[1-9]\\d?([${separator}]\\d\\d)+[${separator}]\\d{3}`;
    if (new RegExp(`^[+-]?(?=[${mark}]?\\d)(\\d*|${grouped})([${mark}]\\d*)?([eE][+-]?\\d+)?$`).test(digits)) {
      candidates[mark] = Number(digits.replaceAll(separator, "").replace(",", ".")) / (text.includes("%") ? 100 : 1);
    }
  }
  return candidates;
}

function parseNumber(input, text) {
  const candidates = parseCandidates(text);
  const values = [...new Set(Object.values(candidates))];
  if (values.length === 0 || !Number.isFinite(values[0])) {
    throw new InputError(`Type a number for ${input.name}${text ? `: "${text}" is not one` : ""}.`);
  }
  if (!input.symbols.includes((text.match(/[$€£¥₹%]/g) ?? []).join(""))) {
    throw new InputError(`For ${input.name}, "${text}" is in other units than in training.`);
  }
  if (values.length === 1) return values[0];
  const mark = input.decimalMark ?? (text.includes(",") ? null : ".");
  if (mark === null) {
    throw new InputError(`For ${input.name}, "${text}" may mean ${values[0]} or ${values[1]}. Type one of these.`);
  }
  return candidates[mark];
}

function parseDate(input, text) {
  const days = Date.parse(text) / MILLISECONDS_PER_DAY;
  if (!Number.isFinite(days) || toDate(days).toISOString().slice(0, 10) !== text) {
    throw new InputError(`Type a date for ${input.name}, as YYYY-MM-DD.`);
  }
  return days;
}

function evaluateExpression([operation, ...operands], values) {
  if (operation === "variable") return values.get(operands[0]);
  if (operation === "constant") return operands[0];
  if (operation === "scale" || operation === "poly") {
    const [center, ...coefficients] = operands[1];
    const deviation = evaluateExpression(operands[0], values) - center;
    return coefficients.reduce((sum, coefficient) => sum * deviation + coefficient);
  }
  return OPERATIONS[operation](...operands.map(operand => evaluateExpression(operand, values)));
}

function interpolateBasis({ knots, table }, value) {
  const upper = knots.findIndex(knot => knot >= value);
  if (upper <= 0) return table.at(upper);
  const share = (value - knots[upper - 1]) / (knots[upper] - knots[upper - 1]);
  return table[upper - 1].map((lower, column) => lower + share * (table[upper][column] - lower));
}

function buildFactorColumns(factor, values) {
  const value = evaluateExpression(factor.expression, values);
  if (!Number.isFinite(value)) throw new InputError("A term of the model is undefined for these values.");
  if (factor.kind === "number") return [value - factor.origin];
  if (factor.kind === "basis") return interpolateBasis(factor, value);
  if (factor.kind === "missing") return [0];
  if (!factor.codes.includes(value)) throw new InputError("These values give a level not seen in training.");
  return factor.codes.slice(1).map(code => Number(code === value));
}

function buildTermColumns(factors, values) {
  const blocks = factors.map(factor => buildFactorColumns(factor, values));
  return blocks.reduce((left, right) => left.flatMap(a => right.map(b => a * b)));
}

function computeQuantile(sorted, probability) {
  const position = probability * (sorted.length - 1);
  const lower = Math.floor(position);
  return sorted[lower] + (position - lower) * (sorted[Math.ceil(position)] - sorted[lower]);
}

// Two significant digits of the distance from 0 or 100%, so that a rare event stays readable.
function formatPercentage(probability) {
  const distance = 100 * Math.min(probability, 1 - probability);
  if (distance < 1e-6) return probability < 0.5 ? "<0.000001%" : ">99.999999%";
  return `${(100 * probability).toFixed(Math.max(1, 1 - Math.floor(Math.log10(distance))))}%`;
}

function predictCase() {
  const values = new Map(model.constants);
  const unusualNames = [];
  for (const [index, input] of model.inputs.entries()) {
    const text = fields[index].value.trim();
    const value = input.levels ? fields[index].selectedIndex : (input.isDate ? parseDate : parseNumber)(input, text);
    if (!input.levels && (value < input.usualRange[0] || value > input.usualRange[1])) unusualNames.push(input.name);
    values.set(input.name, value);
  }
  const columns = [1, ...model.terms.flatMap(factors => buildTermColumns(factors, values))];
  const offset = model.offsets.reduce((sum, expression) => sum + evaluateExpression(expression, values), 0);
  if (!Number.isFinite(offset)) throw new InputError("The model's offset is undefined for these values.");
  const mean = columns.reduce((sum, value, column) => sum + value * model.means[column], offset);
  const sorted = Float64Array.from({ length: deviations.length / columns.length }, (_, draw) => {
    const logOdds = columns.reduce((sum, value, column) => sum + value * deviations[draw * columns.length + column], mean);
    return 1 / (1 + Math.exp(-logOdds));
  }).sort();
  const probability = sorted.reduce((sum, value) => sum + value) / sorted.length;
  return { probability, lower: computeQuantile(sorted, 0.025), upper: computeQuantile(sorted, 0.975), unusualNames };
}

function updateOutput() {
  try {
    const { unusualNames, ...result } = predictCase();
    Object.assign(output.dataset, result);
    const [probability, lower, upper] = Object.values(result).map(formatPercentage);
    const warning = unusualNames.length ? ` Far outside the training range: ${unusualNames.join(", ")}.` : "";
    output.textContent = `P(${model.event}) is ${probability}, with a 95% interval from ${lower} to ${upper}.${warning}`;
  } catch (error) {
    if (!(error instanceof InputError)) throw error;
    Object.assign(output.dataset, { probability: "", lower: "", upper: "" });
    output.textContent = error.message;
  }
}

form.addEventListener("input", updateOutput);
// After Back, the browser restores the fields when this script has already run, and fires no input event.
addEventListener("pageshow", () => {
  updateOutput();
  setTimeout(updateOutput);
});
updateOutput();
