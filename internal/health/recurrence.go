package health

import "time"

const (
	// An event keeps happening once it has happened so often within so long.
	recurringTimes  = 3
	recurringWithin = 30 * time.Minute
	// quietAtLeast is how long the closest run of events must have stopped before it is over.
	quietAtLeast = time.Minute
)

// Recurrence tells something that keeps happening from something that has happened. Its zero value has seen nothing.
type Recurrence struct {
	latest []time.Time
}

// Add notes an event. If it keeps happening, lasts is how long a silence must be to show that it has stopped.
func (r *Recurrence) Add(at time.Time) (lasts time.Duration, recurs bool) {
	if len(r.latest) == recurringTimes {
		r.latest = r.latest[1:]
	}
	r.latest = append(r.latest, at)
	span := at.Sub(r.latest[0])
	return max(span, quietAtLeast), len(r.latest) == recurringTimes && span <= recurringWithin
}
