package health

import (
	"fmt"
	"runtime/debug"
)

// Panic is the error of work that panicked.
type Panic struct {
	Value any
	Stack string
}

func (p *Panic) Error() string { return fmt.Sprint("Freshet has a bug: ", p.Value) }

// CatchPanic turns a panic into the error of the function that defers it. Every goroutine that works
// on a request or a key needs it, or one bad row would end the process.
func CatchPanic(err *error) {
	if value := recover(); value != nil {
		*err = &Panic{Value: value, Stack: string(debug.Stack())}
	}
}
