// What the HTTP API gives, as far as the console reads it.

type Child = Node | string | number | null | undefined | false | Child[];

interface Page<T> { items: T[]; next: string | null }

interface Topic {
  name: string; queues: number; messages: number; next_sequence: number; groups: string[];
  scheduled: number; undecided: number; stored_bytes: number; dedup_window_ms: number;
  max_age_ms: number | null; max_bytes: number | null; quota: number | null;
}

interface Member { name: string; conflicting_filter: string | null; hindrance: string | null }

interface Subscription {
  topic: string; filter: string; backlog: number; backlog_is_at_most: boolean; leased: number;
  retrying: number; dead: number; acked: number; held_keys: number; members: Member[];
  oldest_unfinished_at: string | null;
}

interface Group {
  name: string; paused: boolean; retry_ms: number[]; max_retries: number; order: string;
  on_dead: string; rate: number | null; subscriptions: Subscription[];
}

interface Failure { attempt: number; at: string; consumer: string; error: string }

/** A damaged or removed one has no id and no content. */
interface Message {
  id?: string; body?: string; body_base64?: string; tag?: string | null; keys?: string[];
  order_key?: string | null; properties?: Record<string, string>; topic: string; stored_at: string | null;
}

interface Stored extends Message { sequence: number; failures: Failure[] }
interface Unreleased extends Message { due: string | null; producer_group: string | null; checks: number }

interface InGroup {
  group: string; state: string; failures: Failure[]; due?: string; until?: string | null; consumer?: string; behind_id?: string; cause?: string;
}

interface Explained extends Message {
  state: string; sender: string | null; at?: string; due?: string; sequence?: number; cause?: string; groups: InGroup[];
}

interface Concern { kind: string; group: string | null; topic: string | null; count: number }

interface Status {
  at: string; concerns: Concern[]; concern_count: number; topics: number; groups: number; released: number;
  finished: number; backlog: number; oldest_age_ms: number; free_bytes: number; stored_bytes: number;
}

interface Key { name: string; allow: string[]; topics: string[]; groups: string[] }
interface Outcome { id?: string; error?: string }

/** A heading, what a row shows under it, and the class of both. */
type Column<T> = [string, (row: T) => Child, string?];

interface Field { name: string; label: string; value?: string; hint?: string; type?: string; required?: boolean; choices?: [string, string][] }
