// "Councils": one run in full, as it happens or as its report, above the list of all.

import { home } from "../api.js";
import { algo, askToUnlock, badge, button, count, empty, facts, h, heading, said, when, who } from "../ui.js";

export const wholeHome = true;
export const style = true;

const [FEW, ALL] = [20, 200]; // runs that are listed for each agent
const TONES = new Map([["proceed", "good"], ["yes", "good"], ["review", "warn"], ["block", "bad"], ["no", "bad"]]);

const capital = (text) => text[0].toUpperCase() + text.slice(1);
const choice = (text) => h("bdi.badge.choice", { class: TONES.get(text) ?? "busy" }, text);
const sure = (confidence) => `${Math.round(100 * confidence)}% sure`;
// A seat's name is the chair's word, so it never looks like one of this home's own names.
const seat = (name) => h("bdi.seat", name);

function standing({ state, verdict, open_question }) {
  if (state === "running") return badge("Running", "busy");
  if (state === "cut off") return badge("Cut off", "warn");
  return verdict === null ? badge("No decision") : open_question ? badge("Answered", "good") : choice(verdict);
}

function progress(run) {
  const isSealed = run.stages.some((stage) => stage.state === "open" && stage.sealed);
  return [
    h("ol.steps", { "aria-label": "Stages" }, run.stages.map(({ name, state }) =>
      h("li", { key: name, class: state, "aria-current": state === "open" && "step" }, capital(name)))),
    run.brief.state === "cut off" ?
      h(".notice.warn", h("", h("strong", "Nobody here is following this run. "), run.brief.role === "chair" ?
        ["Go on with ", h("code", `algochat council resume FILE --run ${run.brief.run}`)] :
        "Its seat has stopped, or its chair has gone quiet.")) :
      isSealed && h("p.muted", "Each seat commits in secret. Nothing is shown until all have revealed."),
  ];
}

function verdict({ outcome, brief, verified, flaw }) {
  const most = Math.max(1, ...Object.values(outcome.tally));
  const title = outcome.verdict === null ? "No decision" :
    brief.open_question ? ["The answer of ", seat(brief.verdict)] : h("bdi", outcome.verdict);
  return [
    !verified && h(".notice.bad", h("", h("strong", "The transcript does not verify. "), `${flaw}. Do not rely on this run.`)),
    h(".verdict", { class: TONES.get(outcome.verdict) },
      h(".stack.tight",
        h("small.muted", "Verdict"),
        h("h3", title, outcome.partial && [" ", badge("partial", "warn")]),
        said(outcome.finding)),
      h(".tally", Object.entries(outcome.tally).map(([name, score]) => [
        h("bdi", name), h("progress", { class: TONES.get(name), max: most, value: score, "aria-label": "Score" }),
        h("b.number", score)]))),
    brief.open_question && outcome.verdict !== null && said(outcome.verdict),
    outcome.summary_by !== "code" &&
      h(".stack.tight", said(outcome.summary),
        h("small.muted", "Summary by ", h("bdi", outcome.summary_by), ". Nothing checks that it is fair.")),
    verified && h(".row", badge("Transcript verifies", "good"),
      h("small.muted", "Every signature, commitment and grant holds. The chain was not read.")),
  ];
}

function dissent({ outcome }) {
  const vote = (each) => h(".stack.tight", { key: each.seat },
    h(".row", seat(each.seat), "wanted", choice(each.choice), h("small.muted", sure(each.confidence))),
    said(each.reason));
  const none = outcome.votes.length ? "Every ballot put the verdict first." : "No ballot was counted.";
  return h("section.card.stack", { key: "dissent" }, h("h2", outcome.verdict === null ? "The votes" : "Dissent"),
    outcome.dissent.length ? outcome.dissent.map(vote) : h("p.muted", none));
}

function positions(run) {
  const isLive = run.brief.state === "running";
  const columns = run.stages.filter((stage) =>
    stage.state === "open" ? isLive : stage.speeches.some((speech) => speech.choice !== null));
  const cell = (stage, name) => {
    if (stage.state === "open") {
      return run.awaited.includes(name) ? h("span.muted", "Awaited…") :
        run.spoken.includes(name) ? badge(stage.sealed ? "Sealed" : "Has spoken") : h("span.muted", "Absent");
    }
    const speech = stage.speeches.find((each) => each.seat === name);
    return !speech?.choice ? h("span.muted", "Absent") :
      [choice(speech.choice), h("small.muted", speech.moved && h("b.moved", "moved · "), sure(speech.confidence))];
  };
  const row = ({ address, name, mind, weight, veto }) => h("tr", { key: address },
    h("th", { scope: "row" }, seat(name),
      h("small", h("bdi", mind), weight > 1 && ` · weight ${weight}`, veto && " · veto")),
    columns.map((stage) => h("td", { key: stage.name, "data-stage": capital(stage.name) }, cell(stage, name))));
  return h("section.card.stack", { key: "positions" }, h("h2", run.outcome ? "How positions moved" : "Positions"),
    h(".scrolls", { tabindex: 0, role: "group", "aria-label": "Positions" }, h("table.positions",
      h("thead", h("tr", h("th", "Seat"), columns.map((stage) => h("th", { key: stage.name }, capital(stage.name))))),
      h("tbody", run.seats.map(row)))),
    run.options.length === 0 && h("small.muted", "Each name is the author of the answer that the seat backed."));
}

/** A stage's speeches are drawn only while it is unfolded, since a large run has megabytes of them. */
function debate(page, run) {
  const unfolded = (page.state.unfolded ??= new Set());
  const speech = (each) => h(".stack.tight.speech", { key: each.seat },
    h(".row", seat(each.seat), each.choice && choice(each.choice), each.absent && h("bdi.muted", each.absent)),
    each.reason && said(each.reason),
    each.asides.map(({ to, score, text }) =>
      h(".aside-of", h("small.muted", score ? ["Gives ", seat(to), ` ${score} of 5`] : ["To ", seat(to)]), said(text))));
  const stage = ({ name, speeches }) => {
    const key = `${run.brief.room} ${name}`;
    const ontoggle = ({ target }) => (target.open ? unfolded.add(key) : unfolded.delete(key), page.redraw());
    return h("details", { key, ontoggle, open: unfolded.has(key) }, h("summary", capital(name)), unfolded.has(key) && speeches.map(speech));
  };
  const stages = run.stages.filter((each) => each.speeches.length > 0);
  return stages.length > 0 &&
    h("section.card.stack.debate", { key: "debate" }, h("h2", "The debate"), h(".stack.tight", stages.map(stage)));
}

function parties({ brief, outcome, seats, names }) {
  return h("details.card", { key: "parties" }, h("summary", "Who took part, and what it cost"),
    facts(
      outcome && ["Root", who(outcome.root, names)],
      ["Chair", who(brief.chair, names)],
      ["Seats", seats.map(({ address, name }) => h("", who(address, names), h("span.muted", " as "), seat(name)))],
      outcome && ["Cost", `${algo(outcome.cost.microalgos)} in fees, and ${count(outcome.cost.tokens, "token")}`],
      ["Run", h("code", brief.run)]),
    h("small.muted", "The chair gives the seats their names. Only an address is proved."));
}

const report = (page, run) => h(".stack.council-run", { key: run.brief.room },
  h("section.card.stack", { key: "top" },
    h(".row", h("span.grow.muted", "Council ", seat(run.brief.council), ", chaired by ", who(run.brief.chair, run.names),
      ` · ${run.rule} rule · `, when(run.brief.started)), !run.outcome && standing(run.brief)),
    h("h2.question", said(run.question)),
    run.outcome ? verdict(run) : progress(run)),
  run.outcome && dissent(run), positions(run), debate(page, run), parties(run));

const item = (run, shown) =>
  h("a.row", { key: run.room, href: `#/councils/${run.room}`, "aria-current": run === shown && "true", onclick: () => scrollTo(0, 0) },
    h(".grow", h(".line", { dir: "auto" }, run.question),
      h("small.muted", h("bdi", run.council), ` · ${run.role === "chair" ? "chaired by" : "a seat of"} ${run.agent} · `,
        when(run.started), run.dissent > 0 && ` · ${run.dissent} against`)),
    standing(run));

/** The runs of all the agents that are open. Of several records of one run, the furthest counts. */
async function listRuns(page, limit) {
  const agents = home.agents.filter(({ state }) => state === "open" || state === "stale");
  const lists = await Promise.all(agents.map(async ({ name }) =>
    (await page.call("council_list", { limit }, name)).runs.map((run) => ({ ...run, agent: name }))));
  const rank = (run) => 2 * ["cut off", "running", "over"].indexOf(run.state) + (run.role === "chair");
  const best = new Map(lists.flat().sort((a, b) => rank(a) - rank(b)).map((run) => [run.room, run]));
  const order = new Map(lists.flat().map((run, place) => [run.room, place])); // within one second
  const runs = [...best.values()].sort((a, b) =>
    Date.parse(b.started) - Date.parse(a.started) || order.get(a.room) - order.get(b.room));
  return { runs, hasMore: limit < ALL && lists.some((list) => list.length === limit) };
}

/** A run that is over never changes, so it is fetched and checked once. */
async function readRun(page, { room, agent }) {
  const kept = page.state.run;
  if (kept?.outcome && kept.brief.room === room) return kept;
  return (page.state.run = await page.call("council_show", { run: room }, agent));
}

export async function view(page) {
  // The run that was newest on arrival stays, so that a new one does not replace what is being read.
  const wanted = page.path[0] || page.state.newest;
  let { runs, hasMore } = await listRuns(page, page.state.limit ?? FEW);
  if (wanted && hasMore && !runs.some((run) => run.room === wanted)) {
    ({ runs, hasMore } = await listRuns(page, (page.state.limit = ALL)));
  }
  const shown = runs.find((run) => run.room === wanted) ?? (page.path[0] ? null : runs[0]);
  if (!page.path[0]) page.state.newest = shown?.room;
  const going = runs.find((run) => run !== shown && run.state === "running");
  const locked = home.agents.filter((agent) => agent.state === "locked" && !agent.person);
  return [
    heading("Councils", "The runs that this home's agents chair or sit on.",
      going && h("a.button.small", { href: `#/councils/${going.room}` }, "Watch a run that is going on")),
    shown ? report(page, await readRun(page, shown)) :
    runs.length > 0 ? empty("There is no record of that run", "It was removed, or its agent is locked.") :
    empty("No council has met yet", "A council is agents that debate, vote under seal, and give one answer with its dissent.",
      ["Hold one with ", h("code", "algochat council run FILE"), ", and watch it here."]),
    runs.some((run) => run !== shown) &&
      h("section.stack", { key: "runs" }, h("h2", "All runs"), h("nav.list.council-runs", { "aria-label": "Runs" }, runs.map((run) => item(run, shown)))),
    hasMore && h(".row.center", { key: "more" }, button("Show older runs", () => (page.state.limit = ALL), "small")),
    locked.map(({ name }) =>
      h("p.muted.footnote", { key: name }, `The runs of ${name} are sealed under its key. `,
        button("Unlock to see them", () => askToUnlock(name), "quiet small"))),
  ];
}
