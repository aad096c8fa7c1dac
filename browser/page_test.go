// Package browser tests the dashboard in headless Chromium. FRESHET_SCREENSHOTS names a folder for pictures.
package browser

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"sync"
	"testing"
	"time"

	"github.com/chromedp/cdproto/network"
	"github.com/chromedp/cdproto/runtime"
	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"freshet/internal/testbed"
)

func TestMain(m *testing.M) { testbed.Main(m) }

type page struct {
	t   *testing.T
	ctx context.Context

	mu                 sync.Mutex
	requests, failures []string
}

// open fails the test if the page throws, or asks anything of another address.
func open(t *testing.T, url string) *page {
	p := &page{t: t}
	ctx, stop := context.WithTimeout(context.Background(), 5*time.Minute)
	t.Cleanup(stop)
	ctx, stop = chromedp.NewExecAllocator(ctx, append(chromedp.DefaultExecAllocatorOptions[:], chromedp.DisableGPU,
		chromedp.Flag("disable-component-update", true), chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"))...)
	t.Cleanup(stop)
	p.ctx, stop = chromedp.NewContext(ctx, chromedp.WithListener(p.note))
	t.Cleanup(stop)
	p.do(chromedp.EmulateViewport(1240, 800), chromedp.Navigate(url))
	t.Cleanup(func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		assert.Empty(t, p.failures)
		assert.Greater(t, len(p.requests), 5)
		for _, request := range p.requests {
			assert.Regexp(t, "^"+regexp.QuoteMeta(url+"/"), request)
		}
	})
	return p
}

func (p *page) note(event any) {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch event := event.(type) {
	case *network.EventRequestWillBeSent:
		p.requests = append(p.requests, event.Request.URL)
	case *runtime.EventExceptionThrown:
		p.failures = append(p.failures, event.ExceptionDetails.Exception.Description)
	}
}

func (p *page) do(steps ...chromedp.Action[chromedp.Void]) {
	p.t.Helper()
	require.NoError(p.t, chromedp.Do(p.ctx, steps...))
}

func (p *page) evaluate(script string) string {
	p.t.Helper()
	result, err := chromedp.Run(p.ctx, chromedp.Evaluate[string]("String("+script+")"))
	require.NoError(p.t, err)
	return result
}

// shows waits until an element's visible text matches.
func (p *page) shows(selector, pattern string) {
	p.t.Helper()
	testbed.Eventually(p.t, func() error {
		text := p.evaluate(fmt.Sprintf("[...document.querySelectorAll(%q)].filter(e => e.checkVisibility()).map(e => "+
			"e.innerText).join(' ')", selector))
		if !regexp.MustCompile("(?s)" + pattern).MatchString(text) {
			return fmt.Errorf("%s shows %q", selector, text)
		}
		return nil
	})
}

// submit types into a form's field, and clicks its button.
func (p *page) submit(form, text string) {
	field := chromedp.CSS(form + " input")
	p.evaluate(fmt.Sprintf("document.querySelector(%q).value = ''", field))
	p.do(chromedp.SendKeys(field, text), chromedp.Click(chromedp.CSS(form+" button")))
}

func (p *page) inspect(view, key string) {
	p.do(chromedp.SetValue(chromedp.CSS("#view"), view))
	p.submit("#inspect", key)
}

func (p *page) screenshot(name string) {
	if folder := os.Getenv("FRESHET_SCREENSHOTS"); folder != "" {
		picture, err := chromedp.Run(p.ctx, chromedp.FullScreenshot(100))
		require.NoError(p.t, err)
		require.NoError(p.t, os.WriteFile(filepath.Join(folder, name+".png"), picture, 0o600))
	}
}
