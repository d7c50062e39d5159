// "Work": the tree from the person down, with each job's progress.

import { home, isLocked } from "../api.js";
import {
  algo, askToUnlock, badge, button, count, dialog, empty, facts, field, form, h, heading, said,
  toast, when, who,
} from "../ui.js";

export const wholeHome = true;
export const style = true;

// A job's state in words, and its tone. The first five are those of an unfinished job.
const STATES = {
  sent: ["sent"],
  accepted: ["accepted", "busy"],
  running: ["running", "busy"],
  approval: ["waits for approval", "warn"],
  question: ["asks a question", "warn"],
  done: ["done", "good"],
  failed: ["failed", "bad"],
  refused: ["refused", "bad"],
  cancelled: ["cancelled"],
  expired: ["expired"],
};
const UNFINISHED = Object.keys(STATES).slice(0, 5);

const keyOf = (address) => home.agents.find((agent) => agent.address === address)?.name;
const scopes = (list) => list.map((scope) => h("code", scope));
const listed = (items, between = ", ") => items.map((item, n) => [n > 0 && between, item]);
const branch = (items) => items.length > 0 && h("ul.work-branch", { key: "branch" }, items);

/** The key that a person most likely means to sign with. */
const issuer = (page) =>
  (page.me.person ? page.me : (home.agents.find((agent) => agent.person) ?? page.me)).name;

function cancel(page, { job, caller, worker }, names) {
  const name = keyOf(caller);
  return dialog({
    title: "Cancel this job?",
    body: [
      facts(["Task", h("code", job.task)], ["Run by", who(worker, names, { whole: true })],
        ["Job", h("span.address", job.id)]),
      h("p.muted", "Its worker is asked to stop it, with the jobs that it started. It may be partly ",
        `done, or finish first. ${name} pays a message's fee.`),
    ],
    confirm: "Cancel the job",
    kind: "danger",
    signer: name,
    act: () => page.call("job_cancel", { job: job.id }, name),
  });
}

function answerForm(page, job, name) {
  async function send({ text }) {
    if (isLocked(name) && !(await askToUnlock(name))) throw new Error("The answer was not sent");
    await page.call("job_answer", { job: job.id, question: job.question, text }, name);
  }
  // With the question as its key, words that were typed for one question never go to the next.
  return form({ key: job.question, class: "work-answer" }, send,
    h("input", { name: "text", required: true, autocomplete: "off", "aria-label": "Answer" }),
    h("button.primary", { title: "This costs a message's fee" }, `Answer as ${name}`));
}

function jobItem(page, node, names) {
  const { job, caller, worker } = node;
  const [words, tone] = STATES[job.state] ?? [job.state];
  const [isOpen, name] = [UNFINISHED.includes(job.state), keyOf(caller)];
  const notes = [
    ["asked by ", who(caller, names), " ", when(job.time)],
    job.paid_microalgos > 0 && `paid ${algo(job.paid_microalgos)}`,
    job.code && job.code !== job.state && h("code", job.code),
    job.approvers.length > 0 && ["waits for ", listed(job.approvers.map((each) => who(each, names)))],
    isOpen && (job.finishing ? "must finish" : job.cancel_asked && "asked to stop"),
  ];
  return h("li", { key: job.id },
    h(".work-job", { "data-job": job.id, class: tone },
      h(".row",
        h(".row.grow", h("span", h("bdi.work-task", job.task), " at ", who(worker, names)), badge(words, tone)),
        job.approvers.some(keyOf) && h("a.button.small", { href: "#/waiting" }, "Review"),
        isOpen && name && !job.cancel_asked && button("Cancel", () => cancel(page, node, names), "small")),
      h("small.muted.work-notes", listed(notes.filter(Boolean), " · ")),
      isOpen && job.fraction !== null &&
        h(".row.work-progress", { key: "progress" },
          h("progress", { value: job.fraction, "aria-label": "Progress" }),
          h("small.number", `${Math.round(job.fraction * 100)}%`)),
      isOpen && job.text && h(".work-words", { key: "words" }, said(job.text)),
      job.question && name && answerForm(page, job, name)),
    branch(node.children.map((child) => jobItem(page, child, names))));
}

function limits(step, names) {
  const approvers = listed(step.approvers.map((each) => who(each, names)));
  return [
    step.audience && ["only at ", who(step.audience, names)],
    step.uses && count(step.uses, "use"),
    step.amount_microalgos !== null && `up to ${algo(step.amount_microalgos)}`,
    step.quorum && ["each use approved by ", step.approvers.length > 1 && `${step.quorum} of `, approvers],
    step.hops === 0 && "not to be passed on",
  ].filter(Boolean);
}

function revoke(page, { step, grant }, by, names) {
  const others = home.agents.filter(({ name, state }) => name !== by && state === "open");
  const payers = [by, ...others.map(({ name }) => name)];
  return dialog({
    title: "Revoke this grant?",
    body: [
      facts(["From", who(step.issuer, names, { whole: true })], ["To", who(step.holder, names, { whole: true })],
        ["Allows", h(".row.tight", scopes(step.scopes))], ["Grant", h("span.address", step.id)]),
      h("p.muted", "This ends it and every grant that was made from it, and stops their jobs. It cannot be undone."),
      field("The fee is paid by", h("select", { name: "payer" }, payers.map((name) => h("option", name)))),
    ],
    confirm: `Revoke as ${by}`,
    kind: "danger",
    signer: by,
    act: ({ payer }) => page.call("grant_revoke", { grant, by }, payer),
  });
}

function linkItem(page, node, names) {
  const { step, state } = node;
  const by = node.issuers.map(keyOf).findLast(Boolean);
  const isActive = state === "active";
  return h("li", { key: step.id },
    h(".work-link", { "data-grant": step.id, class: !isActive && "ended" },
      h(".row",
        h(".row.grow.work-terms", who(step.holder, names), h("span.muted", "may"), scopes(step.scopes),
          !isActive && badge(state, state === "revoked" && "bad")),
        isActive && by && button("Revoke", () => revoke(page, node, by, names), "small")),
      isActive && h("small.muted.work-notes", listed([["ends ", when(step.expires)], ...limits(step, names)], " · "))),
    branch([
      ...node.jobs.map((job) => jobItem(page, job, names)),
      ...node.children.map((child) => linkItem(page, child, names)),
    ]));
}

async function issue(page, names) {
  const by = issuer(page);
  const input = (name, more = {}) =>
    h("input", { name, autocomplete: "off", autocapitalize: "none", spellcheck: "false", ...more });
  const known = [...home.agents.map(({ name }) => name).filter((name) => name !== by),
    ...Object.keys(names).filter((address) => !keyOf(address))];
  const parts = (text, between) => text.split(between).map((part) => part.trim()).filter(Boolean);
  let issued;

  async function act({ holder, allowed, approver, send, ...limits }) {
    const given = Object.entries(limits).filter(([, value]) => value.trim());
    issued = await page.call("grant_issue", {
      holder: holder.trim(),
      scopes: parts(allowed, "\n"),
      approver: parts(approver, /[\s,]/),
      send: Boolean(send),
      ...Object.fromEntries(given.map(([name, value]) => [name, value.trim()])),
    }, by);
  }

  const body = [
    field("Holder", input("holder", { required: true, list: "work-known" }), "An agent of this home, a contact or an address."),
    h("datalist", { id: "work-known" }, known.map((value) => h("option", { value }, names[value]))),
    field("Scopes", h("textarea", { name: "allowed", required: true, rows: 2, spellcheck: "false", autocapitalize: "none" }),
      "What it may ask for, one to a line, such as edit:auth."),
    h(".grid", field("Lasts", input("expires", { value: "1h", required: true })),
      field("Approvers", input("approver"), "Who must approve each use, if anyone.")),
    h("details", h("summary", "More limits"), h(".grid.work-more",
      field("Times it may be passed on", input("hops", { type: "number", min: 0, value: 3 })),
      field("Approvals needed", input("quorum", { type: "number", min: 1, placeholder: 1 })),
      field("Only at", input("audience", { list: "work-known" }), "The next two need this."),
      field("Uses", input("uses", { type: "number", min: 1 })),
      field("Amount", input("amount", { placeholder: "5 ALGO" })))),
    h("label.row", input("send", { type: "checkbox", checked: true }), "Send it, for a message's fee"),
  ];
  if (!(await dialog({ title: `Issue a grant from ${by}`, body, confirm: `Sign as ${by}`, signer: by, act }))) return;
  if (issued.sent) return toast("The grant was sent to its holder.");
  await dialog({
    title: "Hand this to its holder",
    body: [h("pre.code", issued.grant), h("p.muted", "It is stored nowhere. Keep a copy, since revoking it needs one.")],
    confirm: "Done",
  });
}

function askForReceipts(page) {
  const by = issuer(page);
  return dialog({
    title: "Ask for signed receipts?",
    body: h("p", `Each agent that a grant from ${by} has reached is asked what it did, even in other homes. `,
      `${by} pays a fee for each question, and each agent for its answer. It can take a minute or more.`),
    confirm: "Ask, and pay the fees",
    signer: by,
    act: async () => (page.state.reports = await page.call("audit_ask", {}, by)),
  });
}

function receipts({ agents, names }) {
  const tally = ({ task, scopes: needed, outcome, count: times }) =>
    h("li", h(".row.work-link", h("bdi.work-task", task), scopes(needed),
      badge(outcome, STATES[outcome]?.[1]), times > 1 && `× ${times}`));
  const holder = (node) =>
    h("li", h(".row.work-link", who(node.address, names), scopes(node.scopes)),
      branch([...node.requests.map(tally), ...node.children.map(holder)]));
  return h("section.card.stack", { key: "receipts" }, h("h2", "Signed receipts"),
    agents.length === 0 && h("p.muted", "No grant has been sent, so nobody was asked."),
    agents.map((agent) =>
      h("", h(".row", who(agent.address, names),
        agent.status === "answered" ? badge(count(agent.receipts, "receipt"), "good") :
          badge(agent.status.replace("_", " "), agent.status === "invalid" ? "bad" : "warn"),
        agent.has_more && h("small.muted", "It has older ones too.")),
        agent.reason && h("small.muted", said(agent.reason)), branch(agent.roots.map(holder)))));
}

export async function view(page) {
  const { links, jobs, names, has_more } = await page.call("work_tree");
  const byRoot = new Map(home.agents.map(({ address }) => [address, []])); // The people are first.
  for (const link of links) byRoot.set(link.step.issuer, [...(byRoot.get(link.step.issuer) ?? []), link]);
  const card = (key, title, items) =>
    items.length > 0 && h("section.card.work-tree", { key }, h("h2", title), branch(items));
  const locked = home.agents.filter((agent) => agent.person && agent.state === "locked");
  return [
    heading("Work", "Who let whom do what, and how each job is going.",
      links.length > 0 && button("Ask for receipts", () => askForReceipts(page), null, { key: "ask" }),
      button("Issue a grant", () => issue(page, names), "primary", { key: "issue" })),
    page.state.reports && receipts(page.state.reports),
    [...byRoot].map(([root, own]) => card(root, who(root, names), own.map((link) => linkItem(page, link, names)))),
    card("loose", "Under no grant", jobs.map((job) => jobItem(page, job, names))),
    links.length + jobs.length === 0 &&
      empty("No work yet", "Issue a grant to let an agent ask for something. Its jobs appear here as they run."),
    has_more && h("p.muted.footnote", { key: "more" }, "Only the newest are shown. ",
      h("code", "algochat job list"), " and ", h("code", "algochat grant list"), " have the rest."),
    locked.map(({ name }) =>
      h("p.muted.footnote", { key: name }, `What ${name} has sent to other homes is sealed under that key. `,
        button("Unlock to see it", () => askToUnlock(name), "quiet small"))),
  ];
}
