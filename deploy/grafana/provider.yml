apiVersion: 1
providers:
  - name: zdrgate
    type: file
    options: { path: /etc/zdrgate }
