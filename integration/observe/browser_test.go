package observe

import (
	"bufio"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/klamm/klamm/integration/internal/harness"
)

var screenshots = flag.String("screenshots", "", "a `folder` to write the console's pages to, as PNG")

// browser is one tab of a headless Chromium, driven over its debugging pipe.
type browser struct {
	t        *testing.T
	commands *os.File
	pipe     *os.File
	replies  *bufio.Reader
	session  string
	sent     int
	// faults are uncaught exceptions, dialogs and breaches of the content policy.
	faults []string
	loaded []string
}

type message struct {
	ID             int
	Method         string
	Params, Result json.RawMessage
	Error          *struct{ Message string }
}

func openBrowser(t *testing.T) *browser {
	t.Helper()
	args := []string{
		"--headless", "--remote-debugging-pipe", "--user-data-dir=" + harness.Dir(t), "--hide-scrollbars", "--disable-gpu", "--disable-quic", "--no-first-run",
		"--disable-dev-shm-usage", "--disable-background-networking", "--disable-component-update", "--disable-sync",
		"--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "about:blank",
	}
	if os.Geteuid() == 0 {
		args = append(args, "--no-sandbox") // it will not start as root otherwise
	}
	cmd := exec.Command(harness.Program(t, "chromium"), args...)
	itsCommands, commands, err := os.Pipe()
	harness.Check(t, err)
	replies, itsReplies, err := os.Pipe()
	harness.Check(t, err)
	cmd.ExtraFiles = []*os.File{itsCommands, itsReplies}
	process := harness.Spawn(t, cmd)
	itsCommands.Close()
	itsReplies.Close()
	t.Cleanup(func() {
		_ = process.Stop(harness.Patience) // killed, it would leave its temporary files
		commands.Close()
		replies.Close()
	})

	b := &browser{t: t, commands: commands, pipe: replies, replies: bufio.NewReader(replies)}
	var tab struct{ TargetID, SessionID string }
	b.call("Target.createTarget", map[string]any{"url": "about:blank"}, &tab)
	b.call("Target.attachToTarget", map[string]any{"targetId": tab.TargetID, "flatten": true}, &tab)
	b.session = tab.SessionID
	for _, domain := range []string{"Page", "Runtime", "Log", "Network"} {
		b.call(domain+".enable", nil, nil)
	}
	b.call("Emulation.setFocusEmulationEnabled", map[string]any{"enabled": true}, nil)
	b.resize(1280, 900)
	return b
}

func (b *browser) call(method string, params map[string]any, result any) {
	b.t.Helper()
	b.sent++
	command, err := json.Marshal(struct {
		ID      int            `json:"id"`
		Method  string         `json:"method"`
		Params  map[string]any `json:"params,omitempty"`
		Session string         `json:"sessionId,omitempty"`
	}{b.sent, method, params, b.session})
	harness.Check(b.t, err)
	_, err = b.commands.Write(append(command, 0))
	harness.Check(b.t, errors.Join(err, b.pipe.SetReadDeadline(time.Now().Add(harness.Patience))))
	for {
		frame, err := b.replies.ReadBytes(0)
		harness.Check(b.t, err)
		var m message
		switch harness.Check(b.t, json.Unmarshal(frame[:len(frame)-1], &m)); {
		case m.ID != b.sent:
			b.note(m)
		case m.Error != nil:
			b.t.Fatalf("%s: %s", method, m.Error.Message)
		default:
			if result != nil {
				harness.Check(b.t, json.Unmarshal(m.Result, result))
			}
			return
		}
	}
}

func (b *browser) note(event message) {
	var params struct {
		Request struct{ URL string }
		Entry   struct{ Source, Level string }
	}
	harness.Check(b.t, json.Unmarshal(event.Params, &params))
	switch event.Method {
	case "Network.requestWillBeSent":
		b.loaded = append(b.loaded, params.Request.URL)
	case "Page.javascriptDialogOpening":
		b.t.Fatalf("a script opened a dialog: %s", event.Params)
	case "Runtime.exceptionThrown":
		b.faults = append(b.faults, string(event.Params))
	case "Log.entryAdded":
		if params.Entry.Level == "error" && params.Entry.Source != "network" {
			b.faults = append(b.faults, string(event.Params))
		}
	}
}

func (b *browser) resize(width, height int) {
	b.call("Emulation.setDeviceMetricsOverride", map[string]any{"width": width, "height": height, "deviceScaleFactor": 1, "mobile": false}, nil)
}

func (b *browser) visit(url string) { b.call("Page.navigate", map[string]any{"url": url}, nil) }

// eval returns an expression's value as text.
func (b *browser) eval(expression string) string {
	b.t.Helper()
	var reply struct {
		Result struct{ Value, Description string }
	}
	b.call("Runtime.evaluate", map[string]any{"expression": "String(" + expression + ")"}, &reply)
	if len(b.faults) > 0 {
		b.t.Fatalf("the page failed: %s", b.faults)
	}
	return reply.Result.Value + reply.Result.Description
}

// pageText is all text nodes, with a space between any two.
const pageText = `(function text(node) { return node?.data ?? [...node?.childNodes ?? []].map(text).join(' ') })(document.body).replace(/\s+/g, ' ')`

// await waits until the page's text holds all these parts.
func (b *browser) await(parts ...string) {
	b.t.Helper()
	harness.Eventually(b.t, "the page shows it", func() error { return holds(b.eval(pageText), parts...) })
}

func (b *browser) awaitValue(expression, want string) {
	b.t.Helper()
	harness.Eventually(b.t, expression+" is "+want, func() error {
		if got := b.eval(expression); got != want {
			return fmt.Errorf("it is %s", got)
		}
		return nil
	})
}

// click follows the link with exactly this text, once there is one.
func (b *browser) click(text string) {
	b.t.Helper()
	b.awaitValue(fmt.Sprintf(`[...document.links].some(a => a.textContent === %q && (a.click(), true))`, text), "true")
}

// focus puts the focus on the link or button with exactly this text, once there is one.
func (b *browser) focus(text string) {
	b.t.Helper()
	b.awaitValue(fmt.Sprintf(`[...document.querySelectorAll('main :is(a, button)')].some(e => e.textContent === %q && (e.focus(), true))`, text), "true")
}

func (b *browser) pressEnter() {
	for _, event := range []string{"keyDown", "keyUp"} {
		b.call("Input.dispatchKeyEvent", map[string]any{"type": event, "key": "Enter", "text": "\r", "windowsVirtualKeyCode": 13}, nil)
	}
}

// press works a link or a button by keyboard.
func (b *browser) press(text string) {
	b.t.Helper()
	b.focus(text)
	b.pressEnter()
}

// filter types over what the filter holds.
func (b *browser) filter(text string) {
	b.eval(`(input => { input.focus(); input.select() })(document.querySelector('#filter'))`)
	b.call("Input.insertText", map[string]any{"text": text}, nil)
}

// column is an expression for the texts in one column of a table.
func column(table, title string) string {
	return fmt.Sprintf(`[...document.querySelectorAll('[aria-label=%s] td[data-title=%q]')].map(td => td.textContent)`, table, title)
}

func (b *browser) screenshot(name string) {
	if *screenshots == "" {
		return
	}
	var image struct{ Data []byte }
	b.call("Page.captureScreenshot", nil, &image)
	harness.Check(b.t, os.WriteFile(filepath.Join(*screenshots, name+".png"), image.Data, 0o644))
}
