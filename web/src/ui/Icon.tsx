// Strokes on a grid of 24 by 24.
const paths = {
  alert: "M12 3.5 2.5 20h19zM12 10v4.5M12 17.2v.1",
  anchor:
    "M12 2.5a2.5 2.5 0 1 0 0 5 2.5 2.5 0 0 0 0-5M12 7.5v14M8 11h8M4 15c.7 4 3.8 6.5 8 6.5s7.3-2.5 8-6.5",
  aside: "M3 4h18v5H3zM5 9v11h14V9M10 13h4",
  bridge: "M3 8h17m-4-4 4 4-4 4M21 16H4m4-4-4 4 4 4",
  check: "M12 3a9 9 0 1 0 0 18 9 9 0 0 0 0-18M8 12.3l2.8 2.7L16 9.5",
  client: "M7 7h10v10H7zM10 3v4m4-4v4m-4 10v4m4-4v4M3 10h4m-4 4h4m10-4h4m-4 4h4",
  close: "m6 6 12 12M18 6 6 18",
  cluster: "M9.5 3h5v5h-5zM3 16h5v5H3zM16 16h5v5h-5zM12 8v4m-6.5 4v-4h13v4",
  download: "M12 4v11m-5-4 5 5 5-5M4 20h16",
  info: "M12 3a9 9 0 1 0 0 18 9 9 0 0 0 0-18M12 11v5.5M12 7.7v.1",
  left: "m14 6-6 6 6 6",
  lock: "M5 11h14v9H5zM8 11V8a4 4 0 0 1 8 0v3",
  logout: "M10 4H4v16h6M9 12h12m-4-4 4 4-4 4",
  moon: "M20 14.5A8.5 8.5 0 1 1 9.5 4 7 7 0 0 0 20 14.5",
  pause: "M8 5v14M16 5v14",
  play: "M7 4.5v15L19 12z",
  pulse: "M2 12h4.5l3-8 5 16 3-8H22",
  queue: "M4 4h16v4H4zM4 12h16M4 16h16M4 20h10",
  retry: "M20 12a8 8 0 1 1-2.6-5.9L20 8.5M20 3.5v5h-5",
  right: "m10 6 6 6-6 6",
  search: "M10.5 4a6.5 6.5 0 1 0 0 13 6.5 6.5 0 0 0 0-13m5 11.5L21 21",
  settings: "M3 6h10m4 0h4M3 12h4m4 0h10M3 18h12m4 0h2M17 3.5v5M7 9.5v5M15 15.5v5",
  shield: "M12 3 4.5 6v6c0 4.5 3 7.5 7.5 9 4.5-1.5 7.5-4.5 7.5-9V6z",
  sun: "M12 8a4 4 0 1 0 0 8 4 4 0 0 0 0-8M12 2v2m0 16v2M2 12h2m16 0h2M5 5l1.4 1.4m11.2 11.2L19 19M19 5l-1.4 1.4M6.4 17.6 5 19",
  topic: "M10 3 7.5 21M16.5 3 14 21M4 8.5h17M3 15.5h17",
  trash: "M4 7h16M9 7V4h6v3M6 7l1 13h10l1-13",
};

export type IconName = keyof typeof paths;

export function Icon({ name }: { name: IconName }) {
  return (
    <svg class="icon" viewBox="0 0 24 24" aria-hidden="true">
      <path d={paths[name]} />
    </svg>
  );
}
