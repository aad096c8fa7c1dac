package batch

// Wake tells the one receiver of a channel with room for one that there is work. It never waits,
// and calls made before the receiver looks count as one.
func Wake(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
