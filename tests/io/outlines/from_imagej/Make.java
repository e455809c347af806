import ij.*; import ij.gui.*; import ij.io.*; import ij.process.*; import java.io.*; import java.util.*;
public class Make {
  static void out(String n, Roi r) throws Exception {
    RoiEncoder.save(r, n + ".roi");
    Roi back = new RoiDecoder(n + ".roi").getRoi();
    ByteProcessor p = new ByteProcessor(96, 80); p.setValue(255); p.fill(back);
    new FileSaver(new ImagePlus(n, p)).saveAsPng(n + ".png");
  }
  public static void main(String[] a) throws Exception {
    System.out.println(IJ.getFullVersion());
    out("rectangle", new Roi(5, 7, 30, 21));
    out("subpixel_rectangle", new Roi(5.6, 7.3, 30.2, 21.7));
    out("rounded_rectangle", new Roi(5, 7, 60, 41, 20));
    out("oval", new OvalRoi(-8, 9, 61, 44));
    out("subpixel_oval", new OvalRoi(8.7, 9.2, 61.4, 44.6));
    out("polygon", new PolygonRoi(new int[]{10,50,80,50,30,10}, new int[]{10,5,35,65,45,65}, 6, Roi.POLYGON));
    out("crossed", new PolygonRoi(new int[]{10,70,70,10}, new int[]{10,70,10,70}, 4, Roi.POLYGON));
    out("half_pixels", new PolygonRoi(new float[]{10.5f,50.5f,50.5f,10.5f}, new float[]{10.5f,10.5f,40.5f,40.5f}, 4, Roi.POLYGON));
    out("freehand", new PolygonRoi(new float[]{10.3f,50.8f,80.1f,50.6f,30.2f,10.9f}, new float[]{10.7f,5.2f,35.4f,65.9f,45.1f,65.3f}, 6, Roi.FREEROI));
    PolygonRoi s = new PolygonRoi(new int[]{20,50,80,50,30,12}, new int[]{14,8,35,65,45,55}, 6, Roi.POLYGON); s.fitSpline(); out("spline", s);
    out("ellipse", new EllipseRoi(10, 10, 80, 60, 0.4));
    out("rotated_rectangle", new RotatedRectRoi(20, 20, 70, 50, 21));
    out("composite", new ShapeRoi(new OvalRoi(5,5,60,60)).not(new ShapeRoi(new Roi(25,25,12,9))).or(new ShapeRoi(new Roi(70,60,9,9))));
    out("curves", new ShapeRoi(new java.awt.geom.Ellipse2D.Double(10,10,70,50)));
    ByteProcessor p = new ByteProcessor(96, 80); p.setValue(255); p.fill(new OvalRoi(20,20,33,27));
    Wand w = new Wand(p); w.autoOutline(35, 35); out("traced", new PolygonRoi(w.xpoints, w.ypoints, w.npoints, Roi.TRACED_ROI));
    out("line", new Line(3, 3, 40, 50)); out("points", new PointRoi(new int[]{3,9}, new int[]{4,20}, 2));
  }
}
