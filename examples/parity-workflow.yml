# A GitHub Actions job that fails when the shipped file stops matching its model.
name: parity
on: [push, pull_request]
jobs:
  verify:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
        with:
          submodules: true
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: pip install ./tools/tfgraft # wherever you keep a checkout of tfgraft
      - run: tfgraft verify models/decoder.pb models/decoder.onnx --data samples --report parity.html
      - if: always()
        uses: actions/upload-artifact@v4
        with:
          name: parity-report
          path: parity.html
