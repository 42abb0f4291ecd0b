// What surrounds every page, and which page an address means.

import type { ComponentType } from "preact";
import { useEffect, useErrorBoundary, useLayoutEffect, useRef } from "preact/hooks";
import { logOut, useReadOnly } from "./api/session";
import { useRecentStatus } from "./api/status";
import type { Status } from "./api/types";
import { useCell } from "./lib/cell";
import { paused } from "./lib/poll";
import { href, type Route, useRoute } from "./lib/route";
import { theme, toggleTheme } from "./lib/theme";
import { Bridges } from "./pages/Bridges";
import { Client } from "./pages/Client";
import { Clients } from "./pages/Clients";
import { Cluster } from "./pages/Cluster";
import { Overview } from "./pages/Overview";
import { Queue } from "./pages/Queue";
import { Queues } from "./pages/Queues";
import { AllSettings } from "./pages/settings/AllSettings";
import { Persistence } from "./pages/settings/Persistence";
import { Publish } from "./pages/topics/Publish";
import { Receivers } from "./pages/topics/Receivers";
import { Retained } from "./pages/topics/Retained";
import { Tail } from "./pages/topics/Tail";
import { Confirmation } from "./parts/change";
import { Badge } from "./ui/figures";
import { Icon, type IconName } from "./ui/Icon";
import { Brand, Card, PageHeader } from "./ui/layout";
import { Empty, Notice } from "./ui/states";
import { Toast } from "./ui/toast";

interface Section {
  title: string;
  icon: IconName;
  /** By path. The first is the one that the navigation links to. */
  pages: Record<string, ComponentType<Route>>;
  /** Whether it has something that the operator should look at. */
  troubled?: (status: Status) => boolean;
}

const sections: Section[] = [
  {
    title: "Overview",
    icon: "pulse",
    pages: { "/": Overview },
    troubled: (status) => status.faults.length > 0 || status.warnings.length > 0 || !status.accepting_writes,
  },
  { title: "Clients", icon: "client", pages: { "/clients": Clients, "/client": Client } },
  {
    title: "Queues",
    icon: "queue",
    pages: { "/queues": Queues, "/queue": Queue },
    troubled: (status) => status.dead_letters > 0,
  },
  {
    title: "Topics",
    icon: "topic",
    pages: {
      "/topics": Retained,
      "/topics/tail": Tail,
      "/topics/publish": Publish,
      "/topics/receivers": Receivers,
    },
  },
  {
    title: "Cluster",
    icon: "cluster",
    pages: { "/cluster": Cluster },
    troubled: ({ cluster }) => cluster !== null && cluster.state !== "healthy",
  },
  {
    title: "Bridges",
    icon: "bridge",
    pages: { "/bridges": Bridges },
    troubled: ({ bridges }) => bridges.some(({ state, dead_letters }) => state !== "up" || dead_letters > 0),
  },
  { title: "Settings", icon: "settings", pages: { "/settings": Persistence, "/settings/all": AllSettings } },
];

export function Shell() {
  const route = useRoute();
  const section = sections.find(({ pages }) => Object.hasOwn(pages, route.path));
  const place = `${route.path} ${route.query.get("id")}`;
  const main = useRef<HTMLElement>(null);
  const firstPlace = useRef(place);

  // As after loading a document, reading starts at the top of a new page.
  useLayoutEffect(() => {
    if (place === firstPlace.current) return;
    firstPlace.current = "";
    scrollTo(0, 0);
    main.current?.focus({ preventScroll: true });
  }, [place]);

  useEffect(() => {
    addEventListener("keydown", focusSearch);
    return () => removeEventListener("keydown", focusSearch);
  }, []);

  return (
    <div class="shell">
      <button class="button skip" onClick={() => main.current?.focus()}>
        Skip to the page
      </button>
      <Rail current={section} />
      <main ref={main} tabIndex={-1}>
        <PausedNotice />
        <Guarded key={place} page={section?.pages[route.path] ?? NotFound} route={route} />
      </main>
      <Confirmation />
      <Toast />
    </div>
  );
}

function focusSearch(event: KeyboardEvent) {
  const typing = (event.target as Element).closest("input, textarea, select, dialog");
  const search = document.querySelector<HTMLInputElement>("input[name=search]");
  if (event.key !== "/" || event.ctrlKey || event.metaKey || typing || !search) return;
  event.preventDefault();
  search.focus();
  search.select();
}

function Rail({ current }: { current?: Section }) {
  const status = useRecentStatus();
  const [isPaused, dark] = [useCell(paused), useCell(theme) === "dark"];
  return (
    <div class="rail">
      <div>
        <Brand />
        <nav aria-label="Pages">
          {sections.map((section) => (
            <a
              href={href(Object.keys(section.pages)[0] ?? "/")}
              aria-current={section === current ? "page" : undefined}
            >
              <Icon name={section.icon} />
              {section.title}
              {status && section.troubled?.(status) && (
                <span class="attention" role="img" aria-label="needs attention" />
              )}
            </a>
          ))}
        </nav>
        <footer>
          {useReadOnly() && <Badge tone="info">Read-only</Badge>}
          <div>
            <Tool
              icon={isPaused ? "play" : "pause"}
              label={isPaused ? "Resume updates" : "Pause updates"}
              onClick={() => (paused.value = !isPaused)}
            />
            <Tool
              icon={dark ? "sun" : "moon"}
              label={dark ? "Use the light theme" : "Use the dark theme"}
              onClick={toggleTheme}
            />
            <Tool icon="logout" label="Log out" onClick={logOut} />
          </div>
          <small>
            {status && `${status.version} · `}
            <a href="licenses.txt">Licences</a>
          </small>
        </footer>
      </div>
    </div>
  );
}

function Tool({ icon, label, onClick }: { icon: IconName; label: string; onClick: () => void }) {
  return (
    <button class="button quiet" aria-label={label} title={label} onClick={onClick}>
      <Icon name={icon} />
    </button>
  );
}

function PausedNotice() {
  const resume = (
    <button class="button small" onClick={() => (paused.value = false)}>
      Resume
    </button>
  );
  return useCell(paused) ? (
    <Notice tone="neutral" icon="pause" action={resume}>
      Updates are paused, so these figures may be old.
    </Notice>
  ) : null;
}

/** Keeps the navigation working if a page cannot be drawn, as after an upgrade of the broker. */
function Guarded({ page: Page, route }: { page: ComponentType<Route>; route: Route }) {
  const [error] = useErrorBoundary((error) => console.error(error));
  return error ? (
    <Notice tone="bad">
      This page could not be drawn. Reload it; if that does not help, report what the browser’s console says.
    </Notice>
  ) : (
    <Page {...route} />
  );
}

function NotFound() {
  return (
    <>
      <PageHeader title="Not found" />
      <Card flush>
        <Empty icon="search" title="There is no such page">
          Check the address, or go to <a href={href("/")}>the overview</a>.
        </Empty>
      </Card>
    </>
  );
}
