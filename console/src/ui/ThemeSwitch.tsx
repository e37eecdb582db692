import { useState } from "preact/hooks";

const NEXT: Record<string, string> = { Auto: "Dark", Dark: "Light", Light: "Auto" };
const root = document.documentElement.dataset;
root.theme = localStorage.getItem("theme") ?? "Auto";

export function ThemeSwitch() {
  const [theme, setTheme] = useState(root.theme!);
  function advance() {
    root.theme = NEXT[theme] ?? "Auto";
    localStorage.setItem("theme", root.theme);
    setTheme(root.theme);
  }
  return (
    <button class="quiet" onClick={advance} aria-label={`Theme: ${theme}`}>
      ◐<span class="wide-only"> {theme}</span>
    </button>
  );
}
