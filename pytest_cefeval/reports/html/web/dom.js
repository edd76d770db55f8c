// Making elements. Users' text enters the page here alone, and only as text.

/** Spells out the characters that could hide or reorder the text around them. */
function visible(text) {
  const spell = (found) => "\\u" + found.charCodeAt(0).toString(16).padStart(4, "0");
  return text.replaceAll("\r\n", "\n").replace(/(?![\t\n])[\p{Cc}\p{Bidi_Control}]/gu, spell);
}

/**
 * `element("td.text", { title }, "words", child, [more])`. The attributes are optional, and
 * `onclick` and the like are listeners. Attributes and children that are not there are skipped.
 */
function element(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const made = document.createElement(tag);
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) made.addEventListener(name.slice(2), value);
    else if (value || value === 0) made.setAttribute(name, value);
  }
  if (classes.length) made.classList.add(...classes);
  return fill(made, children);
}

function fill(parent, ...children) {
  parent.replaceChildren();
  for (const child of children.flat(Infinity).filter(Boolean)) {
    parent.append(typeof child === "string" ? visible(child) : child);
  }
  return parent;
}

const number = (count) => count.toLocaleString("en");
const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
const percent = (share) => `${(100 * Math.min(1, Math.max(0, share))).toFixed(2)}%`;
/** Puts case-2 before case-19. */
const byName = new Intl.Collator("en", { numeric: true }).compare;

const note = (...words) => element("p.note", words);
const badge = (word) => element("span.badge", { class: word }, word);
const scroller = (table) => element("div.scroll", { tabindex: 0 }, table);

function card({ title, note: footnote, wide }, ...content) {
  return element("section.card", { class: wide && "wide" },
    title && element("h2", title), content, footnote && note(footnote));
}

function grid(headers, rows, style) {
  return scroller(element("table", { class: style, style: `--columns:${headers.length - 1}` },
    element("thead", element("tr", headers)),
    element("tbody", rows.map((cells) => element("tr", cells)))));
}
