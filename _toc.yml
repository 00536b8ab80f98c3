format: jb-book
root: book/index
parts:
  - caption: Foundations
    chapters:
      - file: book/foundations/why-federate
        title: Why federate?
      - file: book/foundations/partitions
        title: Partitions
      - file: book/foundations/fedavg
        title: FedAvg
      - file: book/foundations/paths
        title: Paths
      - file: book/foundations/judging
        title: Judging a claim
  - caption: Personalization
    chapters:
      - file: book/personalization/per-fedavg
        title: Per-FedAvg
      - file: book/personalization/comparison
        title: The comparison
      - file: book/personalization/fair-comparison
        title: A fair comparison
  - caption: Connectivity
    chapters:
      - file: book/connectivity/client-modes
        title: Client modes
      - file: book/connectivity/trajectories
        title: Trajectories
      - file: book/connectivity/global-modes
        title: Global modes
      - file: book/connectivity/same-mode
        title: The same mode?
  - caption: Theory
    chapters:
      - file: book/theory/mean-field
        title: Mean field
      - file: book/theory/dropout-stability
        title: Dropout stability
      - file: book/theory/neuron-noise
        title: Neuron noise
  - caption: Beyond the papers
    chapters:
      - file: book/beyond/why-barriers
        title: Why barriers?
      - file: book/beyond/depth-and-pretraining
        title: Depth and pre-training
      - file: book/beyond/drift-corrections
        title: Drift corrections
      - file: book/beyond/personal-models
        title: Personal models
      - file: book/beyond/personalize-on-a-path
        title: Personalize on a path
      - file: book/beyond/your-own-data
        title: Your own data
  - caption: Findings
    chapters:
      - file: book/closing
        title: What we found
      - file: book/scorecard
  - caption: Assignments
    chapters:
      - file: book/assignments/index
      - file: book/assignments/student/a1-partitions
        title: 1. Partitions
      - file: book/assignments/student/a2-fedavg
        title: 2. FedAvg
      - file: book/assignments/student/a3-per-fedavg
        title: 3. Per-FedAvg
      - file: book/assignments/student/a4-paths
        title: 4. Paths
      - file: book/assignments/student/a5-dropout
        title: 5. Dropout
      - file: book/assignments/student/a6-scaffold
        title: 6. SCAFFOLD
      - file: book/assignments/instructors
  - caption: Manual
    chapters:
      - file: book/manual/rerunning
      - file: book/manual/data
      - file: book/manual/your-own
      - file: book/manual/clusters
      - file: book/manual/library
      - file: book/manual/algorithms
      - file: book/manual/scoring
      - file: book/manual/geometry
      - file: book/manual/results
      - file: book/manual/speed
      - file: book/manual/contributing
      - file: book/manual/changelog
  - caption: Reference
    chapters:
      - file: book/glossary
      - file: book/manual/figures
      - file: book/manual/notation
      - file: book/manual/api
      - file: book/references
