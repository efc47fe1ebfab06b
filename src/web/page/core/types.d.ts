// What `/api/live` sends, for the type checker. web/live/state.rs and previews.rs make it.

type Point = number[];
type ShapeKind = "zone" | "line" | "ignore" | "region" | "ground";

interface Drawing {
  points: Point[];
  inside?: Point | null;
  model?: string | null;
  labels?: string[];
  anchor?: string | null;
  metres?: Point[];
}

/** One that has not been saved has no `version`. */
interface Shape extends Drawing {
  kind: ShapeKind;
  name: string;
  version?: string;
  counts?: { count?: number | null; in?: number; out?: number } | null;
}

/** The shape in the editor. It is painted in place of the saved one with its kind and name. */
interface Draft extends Shape {
  crossings: Point[][];
}

interface Camera {
  name: string;
  condition: string;
  fault: string | null;
  running: string[];
  detectors: string[];
  figures: Record<string, { fps: number; stages_ms: Record<string, number> }>;
  shapes: Shape[];
  alerts: { name: string; kind: ShapeKind; place: string; labels: string[] }[];
  warnings: string[];
}

/** deploy/schemas/health.json has the rest. */
interface Health {
  device: string;
  version: string;
  state: string;
  cameras: Record<string, any>;
  engines: Record<string, { state: string; error: string | null; warning?: string | null }>;
  queues: Record<string, { stuck: boolean; error: string | null }>;
  config: { last_good: boolean; error: string | null };
  mqtt: any;
  snapshots: Record<string, number>;
}

interface State {
  health: Health;
  has_file: boolean;
  has_history: boolean;
  scenes: string[];
  scene: string | null;
  models: { name: string; labels: string[]; default_anchor: string }[];
  cameras: Camera[];
  /** The page adds these two. */
  mayChange: boolean;
  isLost?: boolean;
}

interface Finding {
  label: string;
  class: number;
  score: number;
  area?: number;
  polygons?: Point[][];
}

interface Detection extends Finding {
  box: number[];
  corners?: Point[];
  track?: number;
  speed_kmh?: number | null;
  text?: { value: string; score: number };
  keypoints?: Point[];
  answers?: Record<string, Result>;
}

interface Result {
  model: string;
  frame: number;
  detections?: Detection[];
  classes?: Finding[];
  segments?: Finding[];
  tensors?: { name: string; shape: number[] }[];
  text?: { value: string; score: number };
  regions?: { box: number[]; ran: boolean }[];
  motion?: { columns: number; rows: number; cells: number[] };
}

interface Frame {
  camera: string;
  frame: number;
  width: number;
  height: number;
  bytes: number;
  jpeg: Blob;
  results: Result[];
}

/** deploy/schemas/event.json has the rest. */
interface CameraEvent {
  id: string;
  type: string;
  time: string;
  camera: string;
  label: string;
  track: number;
  zone?: string;
  line?: string;
  alert?: string;
  direction?: string;
  duration_s?: number;
  speed_kmh?: number | null;
  text?: { value: string };
  answers?: Record<string, Result>;
  snapshot?: string;
  clip?: string;
}

interface Update {
  cursor: string;
  may_change: boolean;
  state: State | null;
  events: CameraEvent[];
  frames: Frame[];
}
