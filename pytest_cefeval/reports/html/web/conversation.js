// A run's trace as a conversation, and the files that a cell left.

// Longer texts start folded, so that one system prompt does not push the reply off the screen.
const FOLDED_FROM = 1200;

function textView(text) {
  if (text.length < FOLDED_FROM) return element("div.said", text);
  return element("details.folded",
    element("summary", element("span", text.slice(0, 300), "… "),
      element("b", `Show all ${counted(text.length, "character")}`)),
    element("div.said", text));
}

function partView({ kind, label, value }) {
  return element("div.part", { class: kind },
    label && element("b.label", label), value !== null && textView(pretty(value)));
}

function messageView({ role, parts }) {
  const style = ["system", "user", "assistant", "tool"].find((known) => known === role);
  return element("div.message", { class: style }, element("h4", role), parts.map(partView));
}

function stepView({ title, usage, error, messages }, index) {
  return element("li.step",
    element("header", element("b", `${index + 1}. ${title}`), element("span.usage", usage)),
    messages.map(messageView),
    error && element("pre.bad", error));
}

function conversationView(title, steps, open) {
  return steps.length > 0 && element("details.conversation", { open },
    element("summary", element("h3", title)), element("ol", steps.map(stepView)));
}

function diffStyle(text) {
  if (/^(diff |index |--- |\+\+\+ )/.test(text)) return "heading";
  return { "+": "added", "-": "removed", "@": "hunk" }[text[0]];
}

function fileView({ title, text, isDiff, open }) {
  const content = isDiff
    ? text.split(/(?<=\n)/).map((each) => element("span", { class: diffStyle(each) }, each))
    : text;
  return element("details.file", { open: open && "open" },
    element("summary", title), element("pre", { class: isDiff && "diff", tabindex: 0 }, content));
}

function traceView({ steps, scoringSteps, traceback, files, problems }) {
  return [
    problems.map((problem) => element("p.alert.warn", problem)),
    traceback && pane("Traceback", element("pre", traceback)),
    files.map(fileView),
    conversationView("Conversation", steps, "open"),
    conversationView("Calls by the judge and scorers", scoringSteps),
    !steps.length && note("No model call is recorded for this run."),
  ];
}
