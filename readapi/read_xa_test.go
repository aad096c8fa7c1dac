package readapi

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"freshet/internal/config"
	"freshet/internal/position"
	"freshet/internal/source"
)

func TestStrongReadJoinsNoEarlierLoadThatMayLackAnXACommit(t *testing.T) {
	api := &API{Config: &config.Config{MaxStaleness: time.Hour}}
	arrived := time.Now()
	strong := &read{arrived: arrived, minimum: position.Token{Timeline: "one", Position: 7}}
	load := source.Moment{Timeline: "one", Lo: 7, Hi: 7, At: arrived.Add(-time.Second)}
	assert.True(t, api.recentEnough(strong, load))

	load.Doubtful = true
	assert.False(t, api.recentEnough(strong, load))
	assert.True(t, api.recentEnough(&read{arrived: arrived}, load), "an ordinary read may be that old")

	load.At = arrived.Add(time.Millisecond)
	assert.True(t, api.recentEnough(strong, load))
}
