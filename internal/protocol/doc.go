// Package protocol holds the rules that keep an answer true. It does no I/O and reads no clock.
//
// The argument has four steps.
//
//  1. Every commit has a position: the number of transactions that the server had logged by then. Positions compare
//     only within a timeline, which is one run of one server.
//  2. A copy of some rows is taken between two positions, Lo and Hi. So it has every change up to Lo, and none after Hi.
//  3. The log gives each shard all of its changes, in order, in frames. Whoever follows a shard has a cursor, and has
//     applied each change up to the cursor to its copies, or has dropped them. If it may have missed a change, it
//     starts a new epoch, and the copies of older epochs no longer count. So a copy of the current epoch shows the rows
//     of one moment between max(Lo, cursor) and max(Hi, cursor).
//  4. Each frame also names a time before which nothing past its end was committed. So the copy was right at that
//     time, or at the time when it was taken if that is later. That gives its age.
//
// A read demands a greatest age, and perhaps a least position. Decide compares the two, for every kind of copy: an
// entry in Redis, a page in memory, a Bloom filter, and a load that other reads share. A further kind only has to
// describe itself as Evidence.
//
// Follower does step 3 in a process's memory. The store's apply.lua does it in Redis, and the store's simulation
// compares the two after every frame.
package protocol
