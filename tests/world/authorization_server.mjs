// oidc-provider on the loopback port that the argument names, with its own sign-in and consent pages.
import Provider from "oidc-provider";

const port = Number(process.argv[2]);
const provider = new Provider(`http://127.0.0.1:${port}`, {
  clients: [
    { client_id: "shop", client_secret: "shop-secret", grant_types: [], response_types: [], redirect_uris: [] },
  ],
  features: {
    registration: { enabled: true },
    revocation: { enabled: true },
    introspection: { enabled: true, allowedPolicy: () => true },
    resourceIndicators: {
      getResourceServerInfo: (_, resource) => ({ scope: "shop", audience: resource, accessTokenFormat: "opaque" }),
    },
  },
  scopes: ["openid", "offline_access", "shop"],
});
provider.listen(port, "127.0.0.1", () => console.log("listening"));
