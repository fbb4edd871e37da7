// The page's views, in the order of the navigation bar. The first that a person may see is their default.
//
// `load` imports the view's module when it is first shown. The module exports:
//   mount(main, { me, refresh })  builds the view, once, in its own <main>
//   draw()                        shows the current data, after each change of the URL and at each live update
//   leave()                       optional: another view is being shown
//   pollSeconds()                 optional: the longest time between live updates
//   followsBoard                  optional: true to update at each change to a board, too
//   live                          optional: false if the view updates itself
//
// `counted` names a command whose `count` is shown beside the label.
// `needs` names a command that the settings may keep from a member.
// `admin`, `needs` and `when` only tidy the navigation bar. The server checks the role of every call.

export const VIEWS = [
  { name: "chat", label: "Chat", when: (me) => me.chat, load: () => import("./chat/chat.js") },
  { name: "board", label: "Board", needs: "kanban", load: () => import("./board/board.js") },
  { name: "waiting", label: "Needs you", counted: "waiting", load: () => import("./waiting/waiting.js") },
  { name: "jobs", label: "Jobs", needs: "cron", load: () => import("./jobs/jobs.js") },
  { name: "people", label: "People", admin: true, load: () => import("./people/people.js") },
  { name: "webhooks", label: "Webhooks", admin: true, load: () => import("./webhooks/webhooks.js") },
  { name: "spending", label: "Spending", needs: "insights", load: () => import("./reports/spending.js") },
  { name: "health", label: "Health", admin: true, load: () => import("./reports/health.js") },
];
