# A Cloudflare Tunnel to Switchboard. Install as /etc/cloudflared/config.yml, with the id that
# `cloudflared tunnel create` printed and your own hostname. Set SB_PUBLIC_URL to https://<hostname>.
tunnel: TUNNEL-ID
credentials-file: /etc/cloudflared/TUNNEL-ID.json

ingress:
  - hostname: switchboard.example.com
    service: http://127.0.0.1:3930
    originRequest:
      # Shorter than SB_CLIENT_TIMEOUT, so that the tunnel never reuses a connection as it closes.
      keepAliveTimeout: 60s
  - service: http_status:404
