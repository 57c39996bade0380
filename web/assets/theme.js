// Runs before the page is drawn, so that it never flashes in the other theme.
{
  const root = document.documentElement;
  root.dataset.theme = localStorage.getItem("workchain-theme") ?? "";
  addEventListener("click", ({ target }) => {
    if (target instanceof Element && target.closest("#theme")) {
      const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
      const next = (root.dataset.theme || system) === "dark" ? "light" : "dark";
      root.dataset.theme = next === system ? "" : next;
      localStorage.setItem("workchain-theme", root.dataset.theme);
    }
  });
}
