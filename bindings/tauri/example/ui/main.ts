import { getCurrentWebview } from "@tauri-apps/api/webview";
import { type JobInfo, Jobs } from "tauri-plugin-workchain-api";

interface Upload {
  input: { path: string };
  output: string;
  progress: { sent: number; size: number };
}

const uploads = new Jobs<Upload>("upload");
const form = document.querySelector("form")!;

function report(error: Error): void {
  document.querySelector("[role=alert]")!.textContent = error.message;
}

function add(path: string): void {
  uploads.enqueue({ path }, { label: path.split(/[\\/]/).pop(), unique: path }).catch(report);
}

function newRow(id: string): HTMLElement {
  const row = document.querySelector("template")!.content.firstElementChild!.cloneNode(true) as HTMLElement;
  row.id = id;
  return document.querySelector("ul")!.appendChild(row);
}

function show(job: JobInfo<Upload>): void {
  const row = document.getElementById(`job-${job.id}`) ?? newRow(`job-${job.id}`);
  const done = job.state === "succeeded" ? 1 : job.progress ? job.progress.sent / job.progress.size : 0;
  const state = job.state === "running" ? `${Math.round(100 * done)}%` : job.state;
  row.querySelector("strong")!.textContent = job.label;
  row.querySelector("output")!.textContent = job.state === "failed" ? job.error : state;
  row.querySelector("progress")!.value = done;

  const button = row.querySelector("button")!;
  const hasFinished = job.finishedAt !== null;
  button.hidden = job.state === "succeeded";
  button.textContent = hasFinished ? "Retry" : "Cancel";
  button.onclick = () => (hasFinished ? uploads.retry(job.id) : uploads.cancel(job.id)).catch(report);
}

async function follow(): Promise<void> {
  await getCurrentWebview().onDragDropEvent(({ payload }) => payload.type === "drop" && payload.paths.forEach(add));
  for await (const job of uploads.watch()) show(job);
}

form.onsubmit = (event) => {
  event.preventDefault();
  add(form.querySelector("input")!.value);
  form.reset();
};
follow().catch(report);
